# SPDX-License-Identifier: Apache-2.0
"""A quantised checkpoint gives the bits of a float one that holds the same values.

Each writer draws codes for a matrix of some shape, and gives its parts and its values.
"""

import re
from functools import partial

import numpy as np
import pytest
from checkpoints import EXPERTS, Checkpoint, float_logits, refusal

DOWN = "model.layers.1.mlp.down_proj"


def words(fields, bits):
    """Packs the last axis, lowest bits first."""
    stream = (fields[..., None] >> np.arange(bits) & 1).reshape(*fields.shape[:-1], -1)
    packed = np.packbits(stream.astype("u1"), axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view("i4")


def draw(rng, shape, bits, group, symmetric, shuffled=False, dtype="f2"):
    rows, cols = shape
    index = np.arange(cols, dtype="i4") // (group if group > 0 else cols)
    size, middle = (rows, index.max() + 1), 1 << (bits - 1)
    index = rng.permutation(index) if shuffled else index
    codes = rng.integers(0, 2 * middle, shape)
    zeros = np.full(size, middle) if symmetric else rng.integers(middle - 1, middle + 2, size)
    scales = (rng.uniform(0.1, 0.2, size) / middle).astype(dtype)
    values = (codes - zeros[:, index]).astype("f4") * scales[:, index].astype("f4")
    return codes, zeros, scales, index, values


def gptq(rng, shape, bits=4, group=128, symmetric=True, shuffled=False, less=1):
    codes, zeros, scales, index, values = draw(rng, shape, bits, group, symmetric, shuffled)
    parts = {"qweight": words(codes, bits).T, "qzeros": words(zeros.T - less, bits)}
    return parts | {"scales": scales.T, "g_idx": index}, values


def awq(rng, shape):
    codes, zeros, scales, _, values = draw(rng, shape, 4, 64, False)
    order = np.arange(shape[0]).reshape(-1, 4, 2).transpose(0, 2, 1).ravel()
    parts = {"qweight": words(codes[order].T, 4), "qzeros": words(zeros[order].T, 4)}
    return parts | {"scales": scales.T}, values


def compressed(rng, shape, bits=4, group=128, symmetric=True, shuffled=False, dtype="f2"):
    codes, zeros, scales, index, values = draw(rng, shape, bits, group, symmetric, shuffled, dtype)
    parts = {"weight_packed": words(codes, bits), "weight_shape": np.array(shape)}
    parts |= {} if symmetric else {"weight_zero_point": words(zeros.T, bits).T}
    return parts | {"weight_scale": scales} | ({"weight_g_idx": index} if shuffled else {}), values


def int8_with_one_scale(rng, shape):
    codes, scale = rng.integers(-128, 128, shape).astype("i1"), np.array([0.001], "f2")
    return {"weight": codes, "weight_scale": scale, "input_scale": scale}, codes * scale.astype(
        "f4"
    )


def mlx(rng, shape, bits=4, group=64, ternary=False):
    codes = rng.integers(0, 3 if ternary else 1 << bits, shape)
    scales = (rng.uniform(0.2, 0.4, (*shape[:-1], shape[-1] // group)) / 2**bits).astype("f2")
    biases = -scales if ternary else rng.uniform(-0.2, -0.1, scales.shape).astype("f2")
    values = codes.astype("f4") * scales.repeat(group, -1) + biases.repeat(group, -1)
    return {"weight": words(codes, bits).view("u4"), "scales": scales, "biases": biases}, values


def gptq_config(**changes):
    return {"quant_method": "gptq", "bits": 4, "group_size": 128, "damp_percent": 0.1} | changes


def compressed_config(group=None, **changes):
    weights = {"num_bits": 4, "type": "int", "group_size": 128, "observer": "minmax"} | changes
    groups = {"group_0": {"targets": ["Linear"], "weights": weights} | (group or {})}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "kv_cache_scheme": None}


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"}
MLX = {"bits": 4, "group_size": 64}


def quantised(writer, config, family="qwen2"):
    """Gives the checkpoint, and its float twin."""
    model, twin = Checkpoint(family), Checkpoint(family)
    model.config["quantization_config"] = config
    for name in [name for name in model.tensors if name.endswith("_proj.weight")]:
        parts, twin.tensors[name] = writer(model.rng, model.tensors.pop(name).shape)
        model.tensors |= {name.removesuffix("weight") + part: v for part, v in parts.items()}
    return model, twin


@pytest.mark.parametrize(
    ("writer", "config", "kind"),
    [
        (gptq, gptq_config(), "i4"),
        (partial(gptq, bits=3, symmetric=False), gptq_config(bits=3), "i4"),
        (partial(gptq, bits=2, group=32), gptq_config(bits=2, group_size=32), "i4"),
        (partial(gptq, bits=8, group=-1), gptq_config(bits=8, group_size=-1), "i8"),
        (partial(gptq, bits=8, group=32), gptq_config(dynamic={"+:.*": {"bits": 8}}), "i8"),
        (partial(gptq, symmetric=False, less=0), gptq_config(checkpoint_format="gptq_v2"), "i8"),
        (partial(gptq, bits=8, symmetric=False), gptq_config(bits=8), None),
        (partial(gptq, group=16), gptq_config(group_size=16), None),
        (partial(gptq, group=32, shuffled=True), gptq_config(group_size=32, desc_act=True), None),
        (awq, AWQ, "i8"),
        (compressed, compressed_config(), "i4"),
        (partial(compressed, symmetric=False), compressed_config(symmetric=False), "i8"),
        (
            partial(compressed, bits=8, group=0),
            compressed_config(num_bits=8, group_size=None),
            "i8",
        ),
        (partial(compressed, dtype="f4"), compressed_config(), None),
        (
            partial(compressed, group=32, shuffled=True),
            compressed_config(group_size=32, actorder="group"),
            None,
        ),
        (mlx, MLX, "i4_offset"),
        (partial(mlx, bits=3), MLX | {"bits": 3, "mode": "affine"}, "i4_offset"),
        (partial(mlx, bits=2, group=128, ternary=True), {"bits": 2, "group_size": 128}, "t2"),
        (partial(mlx, bits=6), MLX | {"bits": 6}, None),
    ],
)
def test_values_are_kept_or_their_error_is_stated(plangate, tmp_path, writer, config, kind):
    model, twin = quantised(writer, config)
    folder, pack = model.write(tmp_path / "m"), tmp_path / "pack"
    assert float_logits(plangate, folder) == float_logits(plangate, twin.write(tmp_path / "twin"))

    lossy = {t["name"]: t["error"] for t in plangate("pack", folder, "-o", pack)["lossy_tensors"]}
    name = DOWN + ".weight"
    stored = plangate("inspect", pack, "--tensor", name, "--to", tmp_path / "values")["tensors"][0]
    assert stored["kind"] == (kind or "i8")
    assert (name in lossy) == (kind is None)
    values = twin.tensors[name].ravel().astype("f8")
    error = np.linalg.norm(np.fromfile(tmp_path / "values", "f4") - values) / np.linalg.norm(values)
    assert error == pytest.approx(lossy.get(name, 0), rel=1e-5, abs=0)


@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_5_moe"])
def test_mlx_has_its_own_names_norms_and_mixed_widths(plangate, tmp_path, family):
    model, twin = Checkpoint(family), Checkpoint(family)
    hybrid, settings, tensors = family == "qwen3_5_moe", dict(MLX), {}
    for name, values in model.tensors.items():
        own = "language_model." * hybrid + name.replace("experts.0", "switch_mlp")
        if values.ndim != 2:
            adds_one = hybrid and name.endswith("norm.weight") and "linear_attn" not in name
            tensors[own] = values.swapaxes(1, 2) if values.ndim == 3 else values + adds_one
        elif "experts.0" in name:
            parts, stack = mlx(model.rng, (EXPERTS, *values.shape))
            twin.tensors |= {name.replace("experts.0", f"experts.{i}"): stack[i] for i in range(3)}
            tensors |= {own.removesuffix("weight") + part: v for part, v in parts.items()}
        elif ".experts." not in name:
            settings[own.removesuffix(".weight")] = {"bits": 8, "group_size": 32}
            parts, twin.tensors[name] = mlx(model.rng, values.shape, 8, 32)
            tensors |= {own.removesuffix("weight") + part: v for part, v in parts.items()}
    model.tensors = tensors
    folder = model.write(tmp_path / "m", quantization=settings, quantization_config=settings)
    assert float_logits(plangate, folder) == float_logits(plangate, twin.write(tmp_path / "twin"))


def test_quantised_activations_are_left_out_only_on_request(plangate, tmp_path):
    group = {"format": "int-quantized", "input_activations": {"num_bits": 8}}
    config = compressed_config(group, num_bits=8, group_size=None, strategy="tensor")
    model, twin = quantised(int8_with_one_scale, config)
    folder = model.write(tmp_path / "m")
    assert re.match("feature-unsupported: .*group_0.input_activations", refusal(plangate, folder))
    assert float_logits(plangate, folder, "--accept-key", "input_activations") == float_logits(
        plangate, twin.write(tmp_path / "twin")
    )


@pytest.mark.parametrize(
    ("writer", "config", "says"),
    [
        (gptq, gptq_config(bits=8), "tensor-shape: .*qweight"),
        (gptq, gptq_config(group_size=64), "tensor-shape: .*qzeros"),
        (gptq, gptq_config(checkpoint_format="marlin"), "feature-unsupported: .*marlin"),
        (gptq, gptq_config(rotation="hadamard"), "feature-unsupported: .*config.rotation"),
        (gptq, {"quant_method": "bitsandbytes"}, "feature-unsupported: .*bitsandbytes"),
        (gptq, MLX, "tensor-missing: .*weight"),
        (gptq, compressed_config(), "tensor-missing: .*weight_scale"),
        (awq, AWQ | {"version": "gemv"}, "feature-unsupported: .*gemv"),
        (compressed, compressed_config(symmetric=False), "tensor-missing: .*weight_zero_point"),
        (compressed, compressed_config(actorder="group"), "tensor-missing: .*weight_g_idx"),
        (compressed, compressed_config(num_bits=8), "tensor-shape: .*num_bits"),
        (compressed, compressed_config(type="float"), "feature-unsupported: .*float"),
        (mlx, MLX | {"mode": "nvfp4"}, "feature-unsupported: .*nvfp4"),
        (mlx, MLX | {"group_size": 32}, "tensor-shape: .*scales"),
    ],
)
def test_settings_that_do_not_fit_are_named(plangate, tmp_path, writer, config, says):
    assert re.match(says, refusal(plangate, quantised(writer, config)[0].write(tmp_path / "m")))


@pytest.mark.parametrize(
    ("part", "value", "name"),
    [
        ("g_idx", 2, "file-corrupt"),
        ("g_idx", -1, "file-corrupt"),
        ("qzeros", -1, "source-ambiguous"),
        ("scales", np.nan, "tensor-not-finite"),
        ("scales", np.inf, "tensor-not-finite"),
    ],
)
def test_an_impossible_value_is_named(plangate, tmp_path, part, value, name):
    model = quantised(gptq, gptq_config())[0]
    model.tensors[f"{DOWN}.{part}"].flat[3] = value
    assert re.match(f"{name}: .*{DOWN}", refusal(plangate, model.write(tmp_path / "m")))
