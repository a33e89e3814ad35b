# SPDX-License-Identifier: Apache-2.0
"""What the released program did, and what was built against it. See fixtures/pins/README.md."""

import hashlib
import json
import shlex
import subprocess

import pytest
from conftest import ROOT

FIXTURES = ROOT / "fixtures"
PINS = FIXTURES / "pins"
STORED = [
    "audits",
    "baselines",
    "benchmarks",
    "cases",
    "demo",
    "diffs",
    "experiments",
    "graphs",
    "kernel-sets",
    "packs",
    "pins",
    "plans",
    "releases",
]
NOT_SAMPLES = {"graphs/make_samples.py", "pins/README.md", "pins/SHA256SUMS"}
OPS = {"every-op": 15, "gemv-only": 1}


def expect_pinned(name, text):
    assert text.splitlines() == (PINS / "expected" / f"{name}.txt").read_text().splitlines()


def ids(count):
    return ",".join(str((count + 37 * i) % 33) for i in range(count))


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the released example as a plug-in, as two recorders and as a worker."""
    folder = tmp_path_factory.mktemp("built")

    def cc(*args):
        flags = ["-O2", "-fPIC", "-ffp-contract=off", '-DTARGET_NAME="pinned"']
        subprocess.run(["cc", *flags, *args, "-lm"], cwd=folder, check=True)

    cc("-c", *(PINS / "plugin").glob("*.c"))
    cc("-shared", "gemv.o", "steps.o", "target.o", "-o", "plugin.so")
    cc("-O0", PINS / "worker.c", "gemv.o", "steps.o", "target.o", "-o", "worker")
    for name, mask in OPS.items():
        sources = [PINS / "recorder.c", "gemv.o", "steps.o"]
        cc("-O0", "-shared", f"-DOPS={mask}", *sources, "-o", f"{name}.so")
    return folder


@pytest.fixture
def record(plangate, built, tmp_path):
    """Gives the submissions of a `run`, under a heading, and then the tokens that it wrote."""
    log = tmp_path / "log"
    plangate.env["PINS_LOG"] = str(log)

    def run(heading, ops, model, *flags):
        result = plangate("run", model, "--target", built / f"{ops}.so", "--ignore-eos", *flags)
        return f"# {ops}, {heading}\n{log.read_text()}wrote {result['ids']}\n"

    return run


@pytest.mark.parametrize("model", ["tiny", "tiny-dense", "tiny-moe", "tiny-rotated"])
def test_a_plug_in_gets_the_released_submissions(record, model):
    text = "".join(
        record(f"{rows} rows", ops, f"fixture:{model}", "--ids", ids(rows), "-n", new)
        for ops in OPS
        for rows, new in [(1, 1), (4, 1), (17, 2), (130, 1), (150, 1)]
    )
    expect_pinned(f"submissions-{model}", text)


def test_a_plug_in_gets_the_released_looks_and_commits(record):
    flags = ["--ids", ids(5), "-n", 4, "--draft", "mtp", "--draft-tau", 0]
    text = "".join(
        record(f"tree {tree}", ops, "fixture:tiny-mtp", *flags, "--draft-tree", tree, *more)
        for ops in OPS
        for tree, more in [("none", []), ("leaf", ["--draft-k", 2])]
    )
    expect_pinned("submissions-tiny-mtp", text)


def test_a_twin_pack_reads_each_component_as_released(record, tmp_path):
    """The release read decode's weights for the last rows of other prompts, which was wrong."""
    logits = tmp_path / "twin.logits"
    text = ""
    for rows in [17, 64, 128]:
        flags = ["--ids", ids(rows), "-n", 3, "--logits", logits]
        text += record(f"{rows} rows", "every-op", PINS / "twin", *flags)
        text += f"logits {digest(logits)}\n"
    expect_pinned("submissions-twin", text)


def test_drafting_and_sampling_give_the_released_tokens_and_counts(plangate):
    counts = ["passes", "tokens", "drafted", "accepted", "leaves", "accepted_leaves"]
    prompts = {
        "fixture:tiny-mtp": ["--ids", ids(20)],
        "fixtures/demo": ["--prompt", "And it came to pass, when"],
    }
    text = ""
    for model, prompt in prompts.items():
        for flags in [
            "--draft none",
            "--draft ngram --draft-tau 0",
            "--draft mtp --draft-tau 0",
            "--draft mtp --draft-tau 0.3 --draft-tree leaf --verify-rows 6",
            "--draft mtp --draft-tau 0 --kv int8",
            "--draft none --temperature 0.8 --top-k 40 --top-p 0.9 --seed 7",
        ]:
            path = model if model.startswith("fixture:") else ROOT / model
            result = plangate("run", path, *prompt, "-n", 48, "--ignore-eos", *flags.split())
            text += f"# {model} {flags}\n{result['ids']}\n"
            if "--draft none" not in flags:
                text += json.dumps({name: result["draft"][name] for name in counts}) + "\n"
    expect_pinned("generation", text)


@pytest.fixture(params=["plugin.so", "worker"])
def released_target(request, built):
    path = built / request.param
    return ["--target", path if path.suffix else "exec:" + shlex.quote(str(path))]


def test_a_released_target_passes_the_gates(plangate, released_target):
    flags = ["--only", "forward,invariance,launches,draft", "--budget", 0.02]
    assert plangate("gate", "fixture:tiny-moe", *released_target, *flags)["bit_exact"]


def test_a_released_target_passes_the_stored_cases(plangate, released_target):
    for op in ["gemv", "attn_step", "gdn_step"]:
        case = FIXTURES / f"cases/v1-{op}.safetensors"
        assert plangate.text("replay", case, *released_target).startswith("PASS")


def test_a_released_plug_in_passes_the_kernels_gate(plangate, built):
    flags = ["--target", built / "plugin.so", "--only", "kernels", "--budget", 0.02]
    assert plangate("gate", "fixture:tiny", *flags)["bit_exact"]


@pytest.mark.parametrize("name", ["run", "replay"])
def test_the_worker_answers_the_released_program_as_its_own_did(plangate, built, name):
    command = [plangate.worker, "--no-shared-memory", built / "every-op.so"]
    requests = (PINS / f"conversations/{name}.requests").read_bytes()
    replies = subprocess.run(command, input=requests, capture_output=True, check=True).stdout
    assert replies == (PINS / f"conversations/{name}.replies").read_bytes()


def test_a_program_built_against_the_released_header_runs_as_it_did(plangate, tmp_path):
    library = plangate.build / "lib/libplangate.so.1"
    flags = ["-std=c++20", "-I", PINS / "include", f"-Wl,-rpath,{library.parent}"]
    program = tmp_path / "program"
    subprocess.run(["c++", *flags, PINS / "program.cpp", library, "-o", program], check=True)
    expect_pinned(
        "library", subprocess.check_output(program, cwd=ROOT, env=plangate.env, text=True)
    )


def test_stored_files_never_change():
    lines = (PINS / "SHA256SUMS").read_text().splitlines()
    listed = {name: sha256 for sha256, name in (line.split("  ") for line in lines)}
    paths = [path for folder in STORED for path in (FIXTURES / folder).rglob("*") if path.is_file()]
    found = {str(path.relative_to(FIXTURES)): digest(path) for path in paths}
    assert {name: found[name] for name in found.keys() - NOT_SAMPLES} == listed
