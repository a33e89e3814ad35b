# SPDX-License-Identifier: Apache-2.0
import collections
import json

import pytest

TINY = "fixture:tiny"
MODEL = ["--target", "xdna-model"]


@pytest.mark.parametrize("flags", [["--expand", "host"], ["--weights", "i4"], ["--weights", "i8"]])
def test_the_models_logits_are_the_cpus(plangate, flags):
    for ids in [range(1, 4), range(1, 41)]:
        expected = plangate.logits(TINY, ids, *flags).tobytes()
        assert plangate.logits(TINY, ids, *flags, *MODEL).tobytes() == expected


def test_expanding_on_the_host_reads_more(plangate):
    def weight_bytes(*flags):
        return sum(
            op["bytes"] for op in plangate("estimate", "fixture:qwen35-27b", *MODEL, *flags)["ops"]
        )

    assert 1.7 < weight_bytes("--expand", "host") / weight_bytes() < 2


@pytest.fixture
def kernels(plangate, sign, tmp_path):
    """Signs a set for the tiny model, whose one file is a design for the fake XRT."""
    plan = plangate("plan", TINY)
    tensors = {tensor["name"]: tensor for tensor in plan["tensors"]}
    launches = [
        plan["lm_head"],
        *(launch for layer in plan["layers"] for launch in layer["launches"]),
    ]

    def with_rows(widths, fault=""):
        serves, design = {}, {}
        for launch in launches:
            if launch["op"] not in ("gemv", "lm_head"):
                continue
            parts = [tensors[name] for name in launch["tensors"]]
            shape = {key: parts[0][key] for key in ["kind", "group", "scale"]}
            shape["inputs"] = parts[0]["shape"][1]
            outputs = sum(part["shape"][0] for part in parts)
            panels = sum(-(-part["shape"][0] // 32) for part in parts)
            for rows in widths:
                name = f"main:{launch['role']}{rows}"
                serves[name] = {
                    "op": "gemv",
                    "name": name,
                    "rows": rows,
                    "outputs": outputs,
                    **shape,
                }
                design[name] = {"rows": rows, "panels": panels, "fault": fault, **shape}
        folder = tmp_path / "set"
        folder.mkdir(exist_ok=True)
        (folder / "all.elf").write_text(json.dumps({"kernels": design}))
        files = [{"file": "all.elf", "serves": list(serves.values())}]
        header = {"format": "plangate.kernels", "version": 1, "contract": 1, "target": "xdna"}
        (folder / "manifest.json").write_text(json.dumps({**header, "files": files}))
        return ["--kernels", folder, *sign(folder)]

    return with_rows


@pytest.fixture
def fake(plangate):
    return ["--target", f"xdna:{plangate.build / 'bin/plangate-fake-xrt.so'}"]


def test_the_host_side_passes_the_gates_through_xrt(plangate, kernels, fake):
    only = ["--only", "kernels,forward,invariance,launches", "--budget", 0.2]
    assert plangate("gate", TINY, *fake, *kernels([16, 128]), *only)["bit_exact"]


def test_contexts_weights_and_lists_are_made_once(plangate, kernels, fake, tmp_path):
    def calls(tokens):
        log = tmp_path / f"{tokens}.log"
        plangate.env["FAKE_XRT_LOG"] = str(log)
        plangate("run", TINY, "--ids", 1, "-n", tokens, *fake, *kernels([16, 128]))
        return collections.Counter(log.read_text().split())

    few, many = calls(2), calls(6)
    assert few["context"] == 1
    assert many - few == {"execute": 4 * 17}


@pytest.mark.parametrize(
    ("fault", "name"),
    [("hang", "device-timeout"), ("error", "target-failed"), ("lost", "target-failed")],
)
def test_a_devices_faults_are_refusals(plangate, kernels, fake, fault, name):
    assert plangate.refused("run", TINY, "--ids", 1, *fake, *kernels([16, 128], fault)) == name


def test_decode_never_falls_back_on_a_prefill_kernel_unasked(plangate, kernels):
    flags = [*MODEL, *kernels([128]), "--device", "published"]
    refusal = plangate("run", TINY, "--ids", 1, *flags, status=2)["refused"]
    assert refusal["name"] == "kernel-missing"
    assert "--kernel-rows 128" in refusal["remedy"]
    assert "4.9 times as long (modelled)" in refusal["remedy"]
    plangate(
        "gate", TINY, "--only", "launches,forward", *flags, "--kernel-rows", 128, "--budget", 0.1
    )


def test_without_xrt_it_is_refused_by_name(plangate, tmp_path):
    target = f"xdna:{tmp_path}/absent.so"
    assert plangate.refused("run", TINY, "--ids", 1, "--target", target) == "target-unavailable"
