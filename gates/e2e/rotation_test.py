# SPDX-License-Identifier: Apache-2.0
"""Folds a rotation into a float golden, and requires the original's logits."""

import numpy as np
import pytest
from formats import Gguf

BLOCK = 128
PREFIX = "prism.hadamard."
HADAMARD = np.array([[(-1) ** (i & j).bit_count() for j in range(BLOCK)] for i in range(BLOCK)])


def rotated(folder, grouped=True, identity=False):
    """Gives the golden's GGUF in a rotated basis, and the keys that say so."""
    file = Gguf(folder / "model-f16.gguf")
    tied = "output.weight" not in file.tensors
    plain = ("ssm_alpha", "ssm_beta", "ssm_conv1d")
    names = [n for n, w in file.tensors.items() if w.ndim == 2 and not any(p in n for p in plain)]
    rng = np.random.default_rng(1)
    widths = sorted({file.tensors[name].shape[1] for name in names})
    signs = {k: np.ones(k, int) if identity else rng.choice([-1, 1], k) for k in widths}
    for name in names:
        w = file.tensors[name].astype("f8")
        if "ssm_out" in name and grouped:
            w = w.reshape(len(w), 4, 2, 32).transpose(0, 2, 1, 3).reshape(w.shape)
        folded = (w * signs[w.shape[1]]).reshape(-1, BLOCK) @ HADAMARD / np.sqrt(BLOCK)
        file.tensors[name] = folded.reshape(w.shape)
    keys = {
        "version": 2 if tied else 1,
        "tied_output": tied,
        "block_size": BLOCK,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "identity" if identity else "explicit",
        "weight_names": [name for name in names if name != "token_embd.weight"],
        "inverse_weight_names": ["token_embd.weight"],
        "gdn_v_grouped": grouped,
    }
    if not identity:
        keys |= {
            "sign_widths": widths,
            "sign_values": np.concatenate(list(signs.values())).tolist(),
        }
    return file, keys


def write(file, keys, path):
    return file.write(path, {PREFIX + k: value for k, value in keys.items() if value is not None})


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("qwen3_5_ternary", {}),
        ("qwen3_5_ternary", {"grouped": False}),
        ("qwen3", {}),
        ("llama", {"identity": True}),
    ],
)
def test_a_rotated_model_gives_the_original_logits(plangate, golden, tmp_path, model, options):
    folder = golden / "models" / model
    path = write(*rotated(folder, **options), tmp_path / "m.gguf")
    assert plangate.golden_error(path, folder) < 2e-4
    assert plangate("plan", path)["hadamard"]["block"] == BLOCK
    assert (
        plangate("gate", path, "--only", "plan,forward,math", "--budget", 0.1)["verdict"] == "pass"
    )
    plangate("export", path, "--weights", "float", "-o", tmp_path / "again.gguf")
    assert plangate.golden_error(tmp_path / "again.gguf", folder) < 2e-4


def test_without_its_keys_the_file_is_another_model(plangate, golden, tmp_path):
    folder = golden / "models/qwen3"
    assert plangate.golden_error(rotated(folder)[0].write(tmp_path / "m.gguf", {}), folder) > 1


def test_keys_that_cannot_be_followed_are_refused(plangate, golden, tmp_path):
    file, keys = rotated(golden / "models/qwen3")
    signs, names = keys["sign_values"], keys["weight_names"]
    unsupported = [
        {"version": 3},
        {"transform": "dct"},
        {"axis": "x"},
        {"sign_mode": "seed"},
        {"seed": 1},
    ]
    invalid = [
        {"version": None},
        {"version": 1},
        {"version": 1, "tied_output": None},
        *({"block_size": size} for size in (0, 96, 512)),
        {"sign_values": [2, *signs[1:]]},
        {"sign_values": [*signs, 1]},
        {"sign_values": signs[:-1]},
        {"sign_values": signs[:256], "sign_widths": [256]},
        {"sign_mode": "identity"},
        {"weight_names": [*names, names[0]]},
        {"weight_names": [*names, "blk.9.attn_q.weight"]},
        {"weight_names": [*names, "output_norm.weight"]},
        {"inverse_weight_names": [names[0]]},
    ]
    for name, changes in [("feature-unsupported", unsupported), ("config-invalid", invalid)]:
        for change in changes:
            assert (
                plangate.refused("plan", write(file, keys | change, tmp_path / "m.gguf")) == name
            ), change


def test_a_pack_without_its_signs_is_refused(plangate, tmp_path):
    plangate("pack", "fixture:tiny-rotated", "-o", tmp_path / "rotated")
    plangate("pack", "fixture:tiny", "-o", tmp_path / "plain")
    (tmp_path / "plain/model.q4nx").replace(tmp_path / "rotated/model.q4nx")
    assert plangate.refused("run", tmp_path / "rotated", "--ids", 1) == "tensor-missing"
