# SPDX-License-Identifier: Apache-2.0
"""Each form in which BitNet is published gives the model that its ternary values are."""

import numpy as np
import pytest
from checkpoints import HIDDEN, WIDTH, Checkpoint, float_logits, refusal
from formats import Gguf

SCALE = np.float32(0.125)


def matrices(model):
    return [name for name in model.tensors if name.endswith("_proj.weight")]


@pytest.fixture
def model():
    """Half of each matrix is zero, so its mean magnitude is half of its scale."""
    made = Checkpoint("bitnet")
    made.config["tie_word_embeddings"] = True
    del made.tensors["lm_head.weight"]
    for layer in ("model.layers.0.", "model.layers.1."):
        made.add(layer + "self_attn.attn_sub_norm.weight", HIDDEN)
        made.add(layer + "mlp.ffn_sub_norm.weight", WIDTH)
    for name in matrices(made):
        codes = np.resize([-1, 0, 0, 1], made.tensors[name].shape)
        made.tensors[name] = made.rng.permuted(codes).astype("f4") * SCALE
    return made


def codes_of(values):
    return (values / SCALE + 1).astype("u1")


def assert_same_and_ternary(plangate, path, expected):
    assert float_logits(plangate, path) == expected
    kinds = {row["name"]: row["kind"] for row in plangate("plan", path)["tensors"]}
    assert kinds["model.layers.1.mlp.down_proj.weight"] == "t2"


@pytest.mark.parametrize(("kind", "scale"), [("bitlinear", 1 / SCALE), ("autobitlinear", SCALE)])
def test_a_packed_folder(plangate, model, tmp_path, kind, scale):
    expected = float_logits(plangate, model.write(tmp_path / "plain"))
    for name in matrices(model):
        quarters = np.split(codes_of(model.tensors[name]), 4)
        model.tensors[name] = sum(part << 2 * i for i, part in enumerate(quarters))
        model.tensors[name + "_scale"] = np.float32([scale])
    settings = {"quant_method": "bitnet", "linear_class": kind, "quantization_mode": "offline"}
    folder = model.write(tmp_path / "packed", quantization_config=settings)
    assert_same_and_ternary(plangate, folder, expected)

    model.tensors[name + "_scale"] = np.float32([1, 2])
    broken = model.write(tmp_path / "broken", quantization_config=settings)
    assert name + "_scale" in refusal(plangate, broken)


def test_a_folder_that_is_still_to_be_rounded(plangate, model, tmp_path):
    expected = float_logits(plangate, model.write(tmp_path / "plain"))
    for name in matrices(model):
        model.tensors[name] *= 2
    settings = {"quant_method": "bitnet", "linear_class": "autobitlinear"}
    settings["quantization_mode"] = "online"
    assert_same_and_ternary(
        plangate, model.write(tmp_path / "latent", quantization_config=settings), expected
    )


def test_an_i2_s_file(plangate, model, tmp_path):
    folder, path = model.write(tmp_path / "plain"), tmp_path / "plain.gguf"
    plangate("export", folder, "--weights", "float", "-o", path)
    file = Gguf(path)
    for name, values in file.tensors.items():
        if name.startswith("blk.") and values.ndim == 2:
            runs = codes_of(values).reshape(-1, 4, 32)
            packed = sum(runs[:, i] << 6 - 2 * i for i in range(4))
            file.blocks[name] = 36, packed.tobytes() + SCALE.tobytes() + bytes(28)
    assert_same_and_ternary(
        plangate, file.write(tmp_path / "i2_s.gguf", {}), float_logits(plangate, folder)
    )
