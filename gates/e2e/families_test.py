# SPDX-License-Identifier: Apache-2.0
"""Holds each family to transformers' stored logits, and each target to the oracle's bits."""

import json
import shutil
from pathlib import Path

import pytest
from formats import read_safetensors

STORED = Path(__file__).resolve().parents[2] / "fixtures/families"
SHARED = ["bitnet", "gemma3_text", "gpt2", "mistral", "phi3", "qwen3_moe"]
FLOAT = ["--weights", "float", "--kv", "f32"]


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir() if path.is_dir()) + SHARED)
def model(request):
    if request.param in SHARED:
        return request.getfixturevalue("golden") / "families" / request.param
    return STORED / request.param


def prompts(model):
    if not model.exists():
        pytest.skip("../shared/golden/families is absent")
    return json.loads((model / "expected.json").read_text())["prompts"]


def test_the_float_path_matches_transformers(plangate, model):
    for prompt in prompts(model):
        expected = read_safetensors(model / "expected.safetensors")[prompt["name"] + ".logits"]
        logits = plangate.logits(model, prompt["ids"], *FLOAT, *prompt.get("flags", []))
        assert abs(logits[-len(expected) :] - expected).max() <= 2e-4, prompt["name"]
        if greedy := prompt.get("greedy"):
            ids = ",".join(map(str, prompt["ids"]))
            assert plangate("run", model, "--ids", ids, "-n", len(greedy), *FLOAT)["ids"] == greedy


@pytest.mark.parametrize("target", ["cpu", "hexagon"])
def test_a_target_gives_the_oracles_bits(plangate, model, target):
    emulated = (plangate.build / "kernels/hexagon").exists() and shutil.which("qemu-hexagon")
    if target == "hexagon" and not emulated:
        pytest.skip("clang-19, lld-19 or qemu-user is absent")
    # Emulation is slow, and 26 tokens are past every window.
    prompt = prompts(model)[-1]
    run = [model, prompt["ids"][:26], "--weights", "i8", *prompt.get("flags", []), "--target"]
    assert plangate.logits(*run, target).tobytes() == plangate.logits(*run, "oracle").tobytes()
