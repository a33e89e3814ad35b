# SPDX-License-Identifier: Apache-2.0
"""No output replaces an input or a file of another format, and no damage in the cache lasts."""

import json
import os
import shutil

import numpy as np
import pytest
from conftest import ROOT
from formats import write_safetensors

FIXTURES = ROOT / "fixtures"
PACK = FIXTURES / "packs/v1-i8"
INFER = ["infer", FIXTURES / "graphs/small.onnx", "-i", FIXTURES / "graphs/small.safetensors"]
WRITERS = {
    "run": ["run", PACK, "--ids", 1, "-n", 0, "--logits"],
    "inspect": ["inspect", PACK, "--tensor", "model.norm.weight", "--to"],
    "export": ["export", PACK, "--force", "-o"],
    "infer": [*INFER, "-o"],
    "visualize": ["experiment", "visualize", FIXTURES / "experiments/v1", "-o"],
}
SAMPLES = [
    "packs/v1-i4/model.q4nx",
    "packs/v1-i4/plan.json",
    "packs/v1-i4/config.json",
    "packs/v1-i4/tokenizer.spec.json",
    "sentencepiece/tokenizer.model",
    "graphs/small.onnx",
    "graphs/small.pt2",
    "graphs/small.safetensors",
    "cases/v1-gemv.safetensors",
    "baselines/v1-cost.json",
    "experiments/v1/run.yaml",
    "experiments/v1/report.json",
    "releases/v1.pub",
    "releases/v1/policy.yaml",
    "releases/v1/report.json",
    "releases/v1/report.html",
    "releases/v1/junit.xml",
    "releases/v1/signoff.json",
    "releases/v1/signoff.json.minisig",
]


def spares(plangate, file, *command):
    before = file.read_bytes()
    refused = plangate(*command, status=2)["refused"]
    return refused["name"] == "output-exists" and file.read_bytes() == before


@pytest.mark.parametrize("writer", WRITERS)
def test_no_file_of_another_format_is_replaced_whatever_its_name(plangate, tmp_path, writer):
    file = tmp_path / "out"
    for sample in SAMPLES:
        shutil.copy(FIXTURES / sample, file)
        assert spares(plangate, file, *WRITERS[writer], file), sample


def test_each_output_replaces_its_own_kind_and_no_other(plangate, tmp_path):
    for name, command in WRITERS.items():
        (tmp_path / name).write_text("a scratch file")
        for _ in range(2):
            plangate(*command, tmp_path / name)
    plangate("keygen", "-o", tmp_path / "ours")
    write_safetensors(tmp_path / "shard", {"weight": np.ones(4, "f4")})
    for name, command in WRITERS.items():
        for other in {"export", "infer", "visualize", "ours.key", "shard"} - {name}:
            assert spares(plangate, tmp_path / other, *command, tmp_path / other), (name, other)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_by_any_name(plangate, tmp_path, link):
    def another_name(file):
        link(file, file.with_suffix(".link"))
        return file.with_suffix(".link")

    text = tmp_path / "prompt"
    text.write_text("a cat")
    run = ["run", "fixture:tiny-dense", "-f", text, "--logits"]
    assert spares(plangate, text, *run, another_name(text))

    pack = shutil.copytree(PACK, tmp_path / "pack")
    tokenizer = pack / "tokenizer.spec.json"
    link(tokenizer, tmp_path / "out")
    assert spares(plangate, tokenizer, "run", pack, "--ids", 1, "--logits", tmp_path / "out")

    # Here the formats agree, and the second time the source is not read, as its pack is cached.
    gguf = tmp_path / "model/m.gguf"
    gguf.parent.mkdir()
    plangate("export", PACK, "-o", gguf)
    link(gguf, tmp_path / "m.gguf")
    plangate("plan", gguf.parent)
    assert spares(plangate, gguf, "export", gguf.parent, "--force", "-o", tmp_path / "m.gguf")


def test_an_earlier_output_in_a_models_folder_is_no_input(plangate, tmp_path):
    (tmp_path / "model").mkdir()
    plangate("export", PACK, "-o", tmp_path / "model/m.gguf")
    for ids in ["1", "1,2"]:
        plangate("run", tmp_path / "model", "--ids", ids, "--logits", tmp_path / "model/logits")
    assert np.fromfile(tmp_path / "model/logits", "f4").size == plangate.logits(PACK, [1, 2]).size


def test_a_pack_does_not_replace_the_folder_that_it_is_read_from(plangate, tmp_path):
    graph = tmp_path / "graph"
    plangate("pack", FIXTURES / "graphs/small.onnx", "-o", graph)
    assert spares(plangate, graph / "model.q4nx", "pack", graph, "-o", graph)

    pack, links = shutil.copytree(PACK, tmp_path / "pack"), tmp_path / "links"
    shutil.copytree(pack, links, copy_function=os.symlink)
    assert spares(plangate, pack / "model.q4nx", "pack", links, "--weights", "i4", "-o", pack)


def test_the_refusal_comes_before_the_work(plangate, tmp_path):
    plan = shutil.copy(PACK / "plan.json", tmp_path / "plan.json")
    assert spares(plangate, plan, "run", "fixture:tiny", "--ids", 1, "--logits", plan)
    assert spares(plangate, plan, "export", "fixture:tiny", "--force", "-o", plan)
    assert not (tmp_path / "cache").exists()

    folder = tmp_path / "exp"
    plangate("experiment", "create", "fixture:tiny-dense", "--steps", "gq", "-o", folder)
    for file in [folder / "run.yaml", folder / "calibration.txt"]:
        assert spares(plangate, file, "experiment", "sensitivity", folder, "-o", file)
    assert not (folder / "00_input").exists()


@pytest.mark.parametrize("name", ["output", "report.json", "01_graph_optimize/notes"])
def test_an_experiment_removes_only_what_a_run_made(plangate, tmp_path, name):
    folder = tmp_path / "exp"
    plangate("experiment", "create", "fixture:tiny-dense", "--steps", "go", "-o", folder)
    (folder / name).parent.mkdir(exist_ok=True)
    shutil.copy(FIXTURES / "releases/v1/report.json", folder / name)
    assert spares(plangate, folder / name, "experiment", "run", folder)


def flip_a_weight(file):
    with open(file, "r+b") as container:
        container.seek(-100, os.SEEK_END)
        container.write(b"\x55")


def edit_the_plan(file):
    plan = json.loads(file.read_text())
    file.write_text(json.dumps(plan | {"kv": plan["kv"] | {"dtype": "f32"}}))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.q4nx", flip_a_weight),
        ("model.q4nx", lambda file: os.truncate(file, 50_000)),
        ("model.q4nx", os.remove),
        ("plan.json", edit_the_plan),
        ("config.json", lambda file: file.write_text("{")),
        ("tokenizer.spec.json", os.remove),
    ],
)
def test_a_damaged_pack_in_the_cache_is_made_again(plangate, tmp_path, name, damage):
    def result():
        plangate("run", "fixture:tiny-dense", "-p", "a cat", "-n", 1, "--logits", plangate.scratch)
        return plangate.scratch.read_bytes()

    whole = result()
    (entry,) = (tmp_path / "cache/plangate/packs").iterdir()
    damage(entry / name)
    assert result() == whole
    assert list(entry.parent.iterdir()) == [entry]


def test_a_whole_pack_that_was_cached_with_no_record_is_kept(plangate, tmp_path):
    plangate("plan", "fixture:tiny-dense")
    (entry,) = (tmp_path / "cache/plangate/packs").iterdir()
    (entry / "contents.json").unlink()
    made = (entry / "model.q4nx").stat().st_mtime_ns
    plangate("plan", "fixture:tiny-dense")
    assert (entry / "model.q4nx").stat().st_mtime_ns == made


def test_damage_that_leaves_no_trace_is_refused_once(plangate, tmp_path):
    whole = plangate.logits("fixture:tiny-dense", [1])
    (entry,) = (tmp_path / "cache/plangate/packs").iterdir()
    before = (entry / "model.q4nx").stat().st_ctime_ns
    flip_a_weight(entry / "model.q4nx")
    after = (entry / "model.q4nx").stat().st_ctime_ns
    record = entry / "contents.json"
    times = ["{}.{}".format(*divmod(time, 10**9)) for time in (before, after)]
    record.write_text(record.read_text().replace(*times))
    assert plangate.refused("run", "fixture:tiny-dense", "--ids", 1) == "checksum-mismatch"
    assert (plangate.logits("fixture:tiny-dense", [1]) == whole).all()


def test_a_writer_removes_what_killed_ones_left_and_nothing_else(plangate, tmp_path):
    folder = tmp_path / "out"
    (folder / ".other.partial-7-0-1f").mkdir(parents=True)
    (folder / ".other.partial-7-0-1f/model.q4nx").write_text("half")
    (folder / ".m.gguf.partial-7-1-2e").write_text("half")
    kept = {".notes.partial-draft", "m.partial-7-0-1f", ".m.partial-7-0-1f.bak"}
    for name in kept:
        (folder / name).write_text("mine")
    plangate("export", PACK, "-o", folder / "m.gguf")
    assert set(os.listdir(folder)) == kept | {"m.gguf"}
