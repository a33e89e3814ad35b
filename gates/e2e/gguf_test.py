# SPDX-License-Identifier: Apache-2.0
"""GGUF files as other tools write them, and keys that could change a result."""

import re
import subprocess

import numpy as np
import pytest
from checkpoints import CONTEXT, Checkpoint, float_logits, refusal
from formats import Gguf


@pytest.fixture
def exported(plangate, tmp_path):
    """Gives a family's file, and its logits."""

    def export(family):
        folder, path = Checkpoint(family).write(tmp_path / "m"), tmp_path / "plain.gguf"
        plangate("export", folder, "--weights", "float", "-o", path)
        return Gguf(path), float_logits(plangate, path)

    return export


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3_5"])
def test_queries_keys_and_values_may_be_one_tensor(plangate, exported, tmp_path, family):
    file, expected = exported(family)
    for name in [name for name in file.tensors if ".attn_q." in name]:
        parts = [file.tensors.pop(name.replace("_q.", f"_{part}.")) for part in "qkv"]
        file.tensors[name.replace("_q.", "_qkv.")] = np.concatenate(parts)
    assert float_logits(plangate, file.write(tmp_path / "fused.gguf", {})) == expected


@pytest.mark.parametrize(
    "layers", [{"attention.head_count_kv": [0, 2]}, {"attention.recurrent_layers": [True, False]}]
)
def test_a_hybrid_may_be_written_as_ollama_writes_it(plangate, exported, tmp_path, layers):
    file, expected = exported("qwen3_5")
    del file.keys["qwen35.full_attention_interval"]
    file.tensors["blk.0.ssm_dt"] = file.tensors.pop("blk.0.ssm_dt.bias")
    file.tensors["v.patch_embed.weight"] = np.ones((2, 2))
    keys = layers | {
        "ssm.v_head_reordered": True,
        "mrope_sections": [2, 1, 1],
        "rope.mrope_interleaved": True,
        "vision.block_count": 1,
        "image_token_id": 5,
    }
    path = file.write(tmp_path / "o.gguf", {f"qwen35.{k}": v for k, v in keys.items()})
    assert float_logits(plangate, path) == expected


def test_keys_without_effect_do_not_block_a_model(plangate, exported, tmp_path):
    file, expected = exported("llama")
    keys = {
        "general.anything": "a",
        "quantize.imatrix.entries_count": 3,
        "some.tool": [],
        "llama.description": "b",
        "llama.attention.causal": True,
        "llama.attention.sliding_window": CONTEXT,
        "llama.attention.clamp_kqv": 0,
        "llama.attention.head_count": [4, 4],
    }
    assert float_logits(plangate, file.write(tmp_path / "k.gguf", keys)) == expected


@pytest.mark.parametrize(
    ("family", "key", "value", "name"),
    [
        ("llama", "llama.attention.causal", False, "feature-unsupported"),
        ("llama", "llama.attention.clamp_kqv", 8, "feature-unsupported"),
        ("llama", "llama.attention.value_length", 16, "feature-unsupported"),
        ("llama", "llama.attention.head_count_kv", [2, 1], "feature-unsupported"),
        ("llama", "llama.attention.head_count_kv", [2, 2, 2], "config-invalid"),
        ("qwen3_moe", "qwen3moe.expert_weights_scale", 2, "feature-unsupported"),
        ("qwen3_5", "qwen35.ssm.v_head_reordered", False, "feature-unsupported"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_named(
    plangate, exported, tmp_path, family, key, value, name
):
    path = exported(family)[0].write(tmp_path / "k.gguf", {key: value})
    assert re.match(f"{name}: .*{key}", refusal(plangate, path))


def test_a_window_is_applied(plangate, exported, tmp_path):
    file, whole = exported("qwen3_moe")
    path = file.write(tmp_path / "k.gguf", {"qwen3moe.attention.sliding_window": 4})
    folder = Checkpoint("qwen3_moe").write(
        tmp_path / "folder", use_sliding_window=True, sliding_window=4
    )
    assert float_logits(plangate, path) == float_logits(plangate, folder) != whole


def test_an_unknown_key_may_be_accepted(plangate, exported, tmp_path):
    file, expected = exported("llama")
    path, flags = file.write(tmp_path / "k.gguf", {"llama.odd": 1}), ["--accept-key", "llama.odd"]
    assert "llama.odd" in refusal(plangate, path)
    assert float_logits(plangate, path, *flags) == expected
    assert plangate("pack", path, "-o", tmp_path / "pack", *flags)["accepted_keys"] == ["llama.odd"]


def test_yarn_extends_the_context(plangate, exported, tmp_path):
    keys = {"qwen2.rope.scaling.type": "yarn", "qwen2.rope.scaling.factor": 2}
    path = exported("qwen2")[0].write(tmp_path / "k.gguf", keys)
    assert plangate("plan", path)["model"]["context"] == 2 * CONTEXT


def test_bytes_after_the_last_tensor_get_a_warning(plangate, exported, tmp_path):
    path = exported("llama")[0].write(tmp_path / "k.gguf", {})
    command = plangate.command("inspect", path)
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    path.write_bytes(path.read_bytes() + bytes(4096))
    assert b"4096 bytes after" in subprocess.run(command, capture_output=True, check=True).stderr


def with_blocks(file, path, name, type_id, blocks):
    file.blocks[name] = type_id, blocks
    return file.write(path, {})


def test_mxfp4_is_packed_without_loss(plangate, exported, tmp_path):
    file, name = exported("qwen2")[0], "blk.0.ffn_up.weight"
    rng, count = np.random.default_rng(1), file.tensors[name].size // 32
    codes, exponents = rng.integers(0, 16, (count, 32)), rng.integers(118, 126, (count, 1))
    codes[0], exponents[0] = 0, 0
    # E2M1: a sign, two bits of exponent and one of mantissa.
    power, half = codes >> 1 & 3, (codes & 1) / 2
    values = np.where(power, (1 + half) * 2.0 ** (power - 1), half) * np.where(codes & 8, -1, 1)
    blocks = np.hstack([exponents, codes[:, :16] | codes[:, 16:] << 4]).astype("u1")
    path = with_blocks(file, tmp_path / "x.gguf", name, 39, blocks.tobytes())

    matrix, pack = "model.layers.0.mlp.up_proj.weight", tmp_path / "pack"
    assert matrix not in [t["name"] for t in plangate("pack", path, "-o", pack)["lossy_tensors"]]
    plangate("inspect", pack, "--tensor", matrix, "--to", tmp_path / "values")
    expected = values * 2.0 ** (exponents - 127)
    assert np.array_equal(np.fromfile(tmp_path / "values", "f4"), expected.ravel())

    blocks[1, 0] = 255
    with_blocks(file, path, name, 39, blocks.tobytes())
    assert refusal(plangate, path).startswith("tensor-not-finite")


def test_a_type_that_is_not_read_is_named(plangate, exported, tmp_path):
    name = "blk.0.ffn_down.weight"
    path = with_blocks(exported("qwen2")[0], tmp_path / "x.gguf", name, 40, bytes(512 * 36))
    assert re.match(f"tensor-type-unknown: .*{name}.*nvfp4", refusal(plangate, path))
