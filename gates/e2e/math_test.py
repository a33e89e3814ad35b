# SPDX-License-Identifier: Apache-2.0
"""The float oracle against transformers, and the math gate."""

import json
import shutil
import subprocess

import pytest
from formats import read_safetensors, write_safetensors

MODELS = ["llama", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe", "qwen3_5_ternary"]
FILES = ["qwen3_5_tq2_0/model-tq2_0.gguf", "stories260k/model-f32.gguf"]


@pytest.mark.parametrize("model", MODELS + FILES)
def test_the_float_oracle_gives_transformers_logits(plangate, golden, tmp_path, model):
    folder = golden / "models" / model.split("/")[0]
    prompts = json.loads((folder / "expected.json").read_text())["prompts"]
    (tmp_path / "ids").write_text(json.dumps([prompt["ids"] for prompt in prompts]))
    program = plangate.worker.with_name("plangate-torch")
    files = ["--ids", tmp_path / "ids", "-o", tmp_path / "out"]
    subprocess.run([program, "baseline", golden / "models" / model, *files], check=True)
    logits, end = read_safetensors(tmp_path / "out")["logits"], 0
    for prompt in prompts:
        expected = read_safetensors(folder / "expected.safetensors")[prompt["name"] + ".logits"]
        end += len(prompt["ids"])
        assert abs(logits[end - len(expected) : end] - expected).max() < 5e-5


def math(plangate, *args, status=0):
    return plangate("gate", *args, "--only", "math", status=status)["gates"][0]


@pytest.mark.parametrize(
    ("weights", "scheme"), [("float", "float"), ("i8", "int8"), ("i4", "int4")]
)
def test_each_scheme_has_its_bounds(plangate, weights, scheme):
    figures = math(plangate, "fixture:tiny-dense", "--weights", weights)["figures"]
    assert figures["scheme"] == scheme
    assert 0 < figures["packed"]["mean_kld"] < figures["bounds"]["mean_kld"]


@pytest.mark.parametrize(
    ("bounds", "problem"),
    [
        ("0,9,0,9", "mean KLD"),
        ("9,0,0,9", "its 99th"),
        ("9,9,1,9", "top-1"),
        ("9,9,0,0", "perplexity"),
    ],
)
def test_each_bound_can_fail(plangate, bounds, problem):
    gate = math(
        plangate, "fixture:tiny-dense", "--weights", "i4", "--math-bounds", bounds, status=1
    )
    assert gate["failures"][0]["message"].startswith(problem)


@pytest.mark.parametrize(
    ("tensor", "factor", "path"),
    [("2.linear_attn.dt_bias", 1.02, "float"), ("1.mlp.down_proj.weight", -1, "packed")],
)
def test_a_pack_that_strays_from_its_source_fails_at_that_layer(
    plangate, golden, tmp_path, tensor, factor, path
):
    source = golden / "models/qwen3_5"
    tensors = read_safetensors(source / "model.safetensors")
    tensors["model.language_model.layers." + tensor] *= factor
    write_safetensors(tmp_path / "model.safetensors", tensors)
    shutil.copy(source / "config.json", tmp_path)
    shutil.copy(source / "generation_config.json", tmp_path)
    plangate("pack", tmp_path, "-o", tmp_path / "p")
    failures = math(plangate, tmp_path / "p", "--source", source, status=1)["failures"]
    assert [failure["where"] for failure in failures] == [{"path": path, "layer": int(tensor[0])}]
    assert math(plangate, tmp_path / "p", status=1)["outcome"] == "skipped"


def test_a_baseline_is_made_again_for_another_text(plangate, tmp_path):
    def tokens(text):
        (tmp_path / "text").write_text(text)
        return math(plangate, "fixture:tiny-dense", "--text", tmp_path / "text")["figures"][
            "packed"
        ]["tokens"]

    assert [tokens("0123456789" * 9), tokens("9876543210" * 30)] == [90, 300]
