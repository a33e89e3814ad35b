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


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("gemma3_text-older-keys", []),
        ("gpt2-defaults", []),
        ("mistral-window", ["--max-context", 4]),
        ("phi3-short-factors", []),
        ("phi3-long-factors", ["--max-context", 9]),
    ],
)
def test_an_export_reads_back_as_the_same_model(plangate, tmp_path, name, flags):
    model, gguf = STORED / name, tmp_path / "m.gguf"
    ids = prompts(model)[0]["ids"][: flags[1] if flags else None]
    plangate("export", model, "--weights", "float", *flags, "-o", gguf)
    ours = plangate.logits(model, ids, *FLOAT, *flags)
    assert abs(plangate.logits(gguf, ids, *FLOAT) - ours).max() <= 2e-5


def test_a_window_that_llama_cpp_would_ignore_is_not_exported(plangate, tmp_path):
    done = plangate("export", STORED / "mistral-window", "-o", tmp_path / "m.gguf", status=2)
    assert "--max-context 4" in done["refused"]["remedy"]


def test_the_context_chooses_longropes_factors(plangate):
    model = STORED / "phi3-long-factors"
    assert plangate("plan", model)["model"]["context"] == 8
    short, full, long = (
        plangate.logits(model, [5, 6, 7], *FLOAT, "--max-context", context).tobytes()
        for context in (3, 8, 9)
    )
    assert short == full != long
    assert plangate.refused("plan", model, "--max-context", 65) == "context-exceeded"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("bitnet-biases", []),
        ("gemma3_text-newer-keys", []),
        ("phi3-long-factors", ["--max-context", 40]),
        ("qwen3_moe-window", []),
    ],
)
def test_a_family_passes_the_gates(plangate, name, flags):
    gate = ["gate", STORED / name, *flags, "--budget", 0.1]
    assert plangate(*gate)["bit_exact"]
    more = plangate(*gate, "--only", "draft,batch,math")["gates"]
    assert [each["outcome"] for each in more] == ["pass"] * 3


def test_a_context_too_short_for_drafts_skips_only_that_gate(plangate):
    gate = ["gate", STORED / "gpt2-inverse-layer", "--budget", 0.1]
    assert plangate(*gate)["bit_exact"]
    more = plangate(*gate, "--only", "draft,batch", status=1)["gates"]
    assert {each["name"]: each["outcome"] for each in more} == {"batch": "pass", "draft": "skipped"}
