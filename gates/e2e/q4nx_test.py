# SPDX-License-Identifier: Apache-2.0
"""FastFlowLM's packs and pb16i side files, as sources."""

import json
import shutil

import numpy as np
import pytest
from formats import q4nx_matrix, read_safetensors, write_pb16i, write_safetensors

DELTA_NET_NAMES = {
    "linear_attn.in_proj_qkv": "linear_attn.qkv_proj",
    "linear_attn.in_proj_z": "self_attn.gate_proj",
    "in_proj_a": "ssm_alpha_proj",
    "in_proj_b": "ssm_beta_proj",
    "out_proj": "ssm_out_proj",
    "conv1d": "ssm_conv1d",
    "A_log": "ssm_a",
    "dt_bias": "ssm_dt.bias",
    "linear_attn.norm": "linear_attn.ssm_norm",
    "language_model.": "",
}


def convert(source, tmp_path, kind, order):
    """Gives a Q4NX folder, and a checkpoint of the values that it holds."""
    config = json.loads((source / "config.json").read_text())
    hybrid = "text_config" in config
    tensors = {
        n: w
        for n, w in read_safetensors(source / "model.safetensors").items()
        if not n.startswith(("mtp.", "model.visual."))
    }
    tensors["lm_head.weight"] = next(w for name, w in tensors.items() if "embed_tokens" in name)
    packed = {}
    for name, w in tensors.items():
        own = name
        for theirs, ours in DELTA_NET_NAMES.items():
            own = own.replace(theirs, ours)
        if w.ndim == 2 and "embed" not in name:
            rows = np.arange(len(w))
            if hybrid and ".q_proj" in name:
                rows = rows.reshape(-1, 2, 64).transpose(1, 0, 2).ravel()
            pad = (
                (32, 256)
                if hybrid or "mlp" not in name
                else (32, 512)
                if "down" in name
                else (512, 256)
            )
            grid, held = q4nx_matrix(w[rows], kind, order, pad)
            tensors[name] = held[np.argsort(rows)]
            packed[own] = grid if hybrid else grid.reshape(-1, grid.shape[-1])
        elif own.endswith("ssm_a"):
            packed[own] = -np.exp(w)
        elif "conv1d" in name:
            packed[own] = w[:, 0].T
        else:
            packed[own] = (
                w + 1 if hybrid and own.endswith("norm.weight") and "ssm" not in own else w
            )
    folders = tmp_path / "q4nx", tmp_path / "floats"
    for folder in folders:
        folder.mkdir()
        shutil.copy(source / "tokenizer.json", folder)
    write_safetensors(folders[0] / "model.q4nx", packed)
    (folders[0] / "config.json").write_text(json.dumps(config))
    write_safetensors(folders[1] / "model.safetensors", tensors)
    (folders[1] / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    return folders


@pytest.mark.parametrize(
    ("model", "kind", "order", "option"),
    [
        ("qwen2", "q4_1", "halves", []),
        ("qwen3_5", "q4_1", "columns", ["--q4-order", "columns"]),
        ("llama", "signed", "halves", []),
        ("qwen3", "signed_4608", "columns", []),
        ("qwen2", "q4_k", "columns", []),
        ("qwen3_5", "q8", "halves", ["--q8-order", "halves"]),
        ("qwen2", "q8", "columns", ["--q8-order", "columns"]),
        ("qwen3_5", "q8_narrow", "halves", []),
    ],
)
def test_a_pack_runs_as_the_values_that_it_holds(
    plangate, golden, tmp_path, model, kind, order, option
):
    q4nx, floats = convert(golden / "models" / model, tmp_path, kind, order)
    if option:
        refusal = plangate("plan", q4nx, status=2)["refused"]
        assert refusal["name"] == "source-ambiguous"
        assert option[0] in refusal["remedy"]
        assert refusal["remedy"].endswith(order)
    exact = ["--weights", "float", "--kv", "f32"]
    expected = plangate.logits(floats, [3, 400, 17, 9], *exact)
    assert abs(plangate.logits(q4nx, [3, 400, 17, 9], *exact, *option) - expected).max() < 1e-5
    assert plangate("pack", q4nx, "-o", tmp_path / "p", *option)["lossless"] == (kind != "q4_k")


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("q4_1", ["--shape", "64,512"]),
        ("q4_signed", []),
        ("q8_halves", ["--q8-order", "halves"]),
        ("q8_columns", ["--q8-order", "columns"]),
        ("t2", []),
    ],
)
def test_golden_chunks_decode_bit_for_bit(plangate, golden, tmp_path, name, option):
    command = ["inspect", golden / "blocks/chunks.q4nx", "--tensor", name, "--to", tmp_path / "f"]
    if option:
        assert option[0] in plangate(*command, status=2)["refused"]["remedy"]
    plangate(*command, *option)
    expected = read_safetensors(golden / "blocks/chunks.expected.safetensors")[name]
    assert (tmp_path / "f").read_bytes() == expected.tobytes()


def test_chunks_that_settle_nothing_are_refused(plangate, tmp_path):
    chunk = np.random.default_rng(0).integers(0, 256, (1, 1, 5120), "u1")
    chunk[..., :1024] = np.repeat([0x3C, 0], 512)
    write_safetensors(tmp_path / "m", {"w": chunk, "t2": np.full((1, 1, 2176), 0x3C, "u1")})
    command = ["inspect", tmp_path / "m", "--to", tmp_path / "f", "--tensor"]
    assert "--q4-codes" in plangate(*command, "w", status=2)["refused"]["remedy"]
    signed = [*command, "w", "--q4-codes", "signed"]
    assert "--q4-order" in plangate(*signed, status=2)["refused"]["remedy"]
    assert plangate(*signed, "--q4-order", "halves")["tensors"][0]["kind"] == "q4_signed"
    assert plangate.refused(*signed, "--q4-order", "halves", "--shape", "64,256") == "tensor-shape"
    assert plangate.refused(*command, "t2") == "file-corrupt"


def ternary(rows, cols):
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.02, 0.08, (rows, cols // 128)).astype("f2").astype("f4")
    return rng.integers(-1, 2, (rows, cols)).astype("f4") * scales.repeat(128, 1)


def test_a_side_file_decodes_bit_for_bit(plangate, tmp_path):
    write_pb16i(tmp_path / "w", ternary(2048, 512))
    command = ["inspect", tmp_path / "w.pb16i", "--tensor", "w", "--to", tmp_path / "f"]
    plangate(*command)
    assert (tmp_path / "f").read_bytes() == ternary(2048, 512).tobytes()
    (tmp_path / "w.ref").write_bytes(bytes(100))
    assert plangate.refused(*command) == "file-corrupt"


def test_side_files_go_into_t2_without_loss(plangate, golden, tmp_path):
    # Its attn_qkv is 1,024 x 256.
    model = golden / "models/qwen3_5_tq2_0/model-tq2_0.gguf"
    side = tmp_path / "side"
    side.mkdir()
    command = ["pack", model, "--pb16i", side, "--weights", "t2", "-o", tmp_path / "p"]
    assert plangate.refused(*command) == "file-missing"
    write_pb16i(side / "blk_1_attn_qkv_weight", ternary(1024, 256))
    assert plangate(*command)["lossless"]
    plangate("export", tmp_path / "p", "-o", tmp_path / "m.gguf")
    plangate(
        "inspect", tmp_path / "m.gguf", "--tensor", "blk.1.attn_qkv.weight", "--to", tmp_path / "f"
    )
    assert (tmp_path / "f").read_bytes() == ternary(1024, 256).tobytes()
    write_pb16i(side / "blk_9_attn_qkv_weight", ternary(1024, 256))
    assert plangate.refused(*command) == "tensor-unexpected"
