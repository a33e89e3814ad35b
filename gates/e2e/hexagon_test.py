# SPDX-License-Identifier: Apache-2.0
import json
import re
import shutil
import subprocess

import pytest

TINY = "fixture:tiny"
# QEMU crashes on HVX floats, or gets them wrong without a word.
HVX_FLOAT = re.compile(r"v\d+(:\d+)?\.(sf|hf|bf|qf16|qf32)\b")


@pytest.fixture(autouse=True)
def kernels(plangate):
    folder = plangate.build / "kernels/hexagon"
    if not (folder.exists() and shutil.which("qemu-hexagon") and shutil.which("llvm-objdump-19")):
        pytest.skip("clang-19, lld-19, llvm-19 or qemu-user is absent")
    return folder


def disassemble(path, version):
    options = [f"--mcpu=hexagon{version}", f"--mattr=+hvx{version},+hvx-length128b"]
    if version == "v73":
        options[1] += ",+hvx-qfloat,+hvx-ieee-fp"
    command = ["llvm-objdump-19", "-d", *options, path]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


def unsafe_instructions(path, tmp_path):
    """HVX floats, and whatever else a v67 core, which QEMU stands for, cannot decode."""
    # The file's own attributes would outrank --mcpu. Zero words pad between functions.
    bare = tmp_path / "bare"
    subprocess.run(["llvm-objcopy-19", "-R", ".hexagon.attributes", path, bare], check=True)
    unknown = [line for line in disassemble(bare, "v67") if "<unknown>" in line]
    floats = [line for line in disassemble(bare, "v73") if HVX_FLOAT.search(line)]
    return floats + [line for line in unknown if "00000000 <unknown>" not in line]


def test_the_worker_has_no_instruction_that_qemu_gets_wrong(kernels, tmp_path):
    assert sum("vrmpy" in line for line in disassemble(kernels / "worker.elf", "v67")) > 100
    assert unsafe_instructions(kernels / "worker.elf", tmp_path) == []


@pytest.mark.parametrize(
    "instruction", ["v0.sf = v1.w", "v0.qf32 = vadd(v1.sf,v2.sf)", "v0.uh = vmpy(v1.uh,v2.uh):>>16"]
)
def test_that_check_finds_them(tmp_path, instruction):
    flags = ["--target=hexagon", "-mcpu=hexagonv73", "-mhvx=v73", "-c", "-xassembler", "-"]
    command = ["clang-19", *flags, "-o", tmp_path / "bad.o"]
    subprocess.run(command, input=instruction + "\n", text=True, check=True)
    assert unsafe_instructions(tmp_path / "bad.o", tmp_path)


def packets(plangate, weights, rows):
    """By role and op: all the packets of a pass, and those of the inner loop for one tile."""
    estimate = plangate(
        "estimate", TINY, "--target", "hexagon", "--weights", weights, "--rows", rows
    )
    assert estimate["basis"] == "modelled"
    return {
        f"{op['op']} in {op['role']}": [round(op["packets"]), op.get("packets_per_tile")]
        for op in estimate["ops"]
    }


def test_packet_counts_are_the_baselines(plangate, tmp_path):
    cases = [
        ("t2", 1),
        ("t2", 4),
        ("t2", 16),
        ("t2", 128),
        ("i4", 1),
        ("i4", 16),
        ("i8", 1),
        ("i8", 16),
    ]
    found = {f"{weights}, {rows} rows": packets(plangate, weights, rows) for weights, rows in cases}
    # A tile is two blocks of 32 x 128.
    per_row = [found[f"t2, {n} rows"]["gemv in ffn_in"][1] / 2 / n for n in (1, 4, 16)]
    assert 32 >= per_row[0] > per_row[1] > per_row[2]
    (tmp_path / "found.json").write_text(json.dumps(found, indent=1) + "\n")
    baseline = json.loads((plangate.root / "fixtures/hexagon-packets.json").read_text())
    assert found == baseline, f"if that is meant, {tmp_path}/found.json is the new baseline"


def test_the_cost_model_says_where_a_step_is_faster(plangate):
    def advice(*flags):
        estimate = plangate("estimate", TINY, "--target", "hexagon", *flags)
        return next(line for line in estimate["advice"] if line.startswith("attn_step"))

    assert advice().endswith("give --on-host attn_step")
    assert "--on-host" not in advice("--on-host", "attn_step")


@pytest.mark.parametrize("flags", [[], ["--on-host", "attn_step,gdn_step,lm_head"]])
def test_logits_are_the_cpus(plangate, flags):
    ids = range(1, 21)
    found = plangate.logits("fixture:tiny-rotated", ids, "--target", "hexagon", *flags)
    assert found.tobytes() == plangate.logits("fixture:tiny-rotated", ids).tobytes()


def test_without_the_emulator_it_is_refused_by_name(plangate, tmp_path):
    plangate.env["PATH"] = str(tmp_path)
    assert plangate.refused("run", TINY, "--ids", 1, "--target", "hexagon") == "target-unavailable"


def test_a_set_without_a_kernel_that_the_plan_needs(plangate, kernels, sign, tmp_path):
    mine = shutil.copytree(kernels, tmp_path / "mine")
    manifest = json.loads((mine / "manifest.json").read_text())
    serves = manifest["files"][0]["serves"]
    serves[:] = [entry for entry in serves if entry.get("kind") != "t2"]
    (mine / "manifest.json").write_text(json.dumps(manifest))
    run = ["run", TINY, "--ids", 1, "-n", 1, "--target", "hexagon", "--kernels", mine, *sign(mine)]
    assert plangate.refused(*run) == "kernel-missing"
    plangate(*run, "--weights", "i8")
