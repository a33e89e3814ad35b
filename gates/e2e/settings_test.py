# SPDX-License-Identifier: Apache-2.0
"""config.json and its weight files mean what they mean to transformers, or are refused by name."""

import json
import math
import re
import subprocess

import pytest
from checkpoints import ABSENT, CONTEXT, HIDDEN, Checkpoint, float_logits, refusal

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8}
LINEAR = {"rope_type": "linear", "factor": 2.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 4}
FULL = ["full_attention"] * 2


def rope(block=YARN, **changes):
    return {"rope_parameters": block | changes}


@pytest.mark.parametrize(
    ("family", "given", "meant"),
    [
        ("llama", {"partial_rotary_factor": 0.5}, {}),
        ("qwen3_moe", rope({}, partial_rotary_factor=0.5), {}),
        ("qwen3_5", {"partial_rotary_factor": 0.5}, rope({}, partial_rotary_factor=0.5)),
        ("qwen2", rope(rope_theta=50) | {"rope_scaling": LINEAR}, rope(LINEAR)),
        ("qwen2", rope(rope_theta=50) | {"rope_scaling": {}}, rope() | {"rope_theta": 50}),
        ("qwen2", rope(factor=None), rope()),
        ("qwen2", rope(beta_fast=0, beta_slow=None, attention_factor=None), rope()),
        ("qwen2", rope(truncate=None), rope(truncate=False)),
        (
            "qwen2",
            rope() | {"original_max_position_embeddings": 512},
            rope(original_max_position_embeddings=512),
        ),
        ("qwen2", WINDOW | {"sliding_window": None, "max_window_layers": 0}, {}),
        ("qwen2", WINDOW | {"max_window_layers": 2}, {}),
        ("qwen3", WINDOW | {"max_window_layers": 0, "layer_types": FULL}, {}),
        ("qwen3_moe", WINDOW | {"sliding_window": CONTEXT}, {}),
        ("qwen3_moe", {"sliding_window": 4}, {}),
        ("qwen3_moe", WINDOW | {"layer_types": FULL}, WINDOW),
        (
            "qwen2",
            WINDOW | {"max_window_layers": 1},
            WINDOW | {"layer_types": ["full_attention", "sliding_attention"]},
        ),
        ("qwen3_5", {"output_gate_type": "swish"}, {}),
        ("llama", {"head_dim": ABSENT, "is_causal": True, "rope_traditional": False}, {}),
        ("llama", {"_name_or_path": "a", "license": "MIT", "unsloth_version": "1", "top_k": 5}, {}),
        ("llama", {"unset": None, "pruned_heads": {}, "limit": math.inf}, {}),
    ],
)
def test_a_setting_means_what_it_does_to_transformers(plangate, tmp_path, family, given, meant):
    model = Checkpoint(family)
    assert float_logits(plangate, model.write(tmp_path / "given", **given)) == float_logits(
        plangate, model.write(tmp_path / "meant", **meant)
    )


@pytest.mark.parametrize(
    ("family", "given", "says"),
    [
        ("llama", {"sliding_window": 4}, "feature-unsupported: .*sliding_window"),
        ("qwen3", {"layer_types": ["sliding_attention"] * 2}, "feature-unsupported: .*no window"),
        ("qwen3_5", {"layer_types": ["sliding_attention"] * 2}, "feature-unsupported: .*sliding"),
        ("qwen3_5", {"output_gate_type": "sigmoid"}, "feature-unsupported: .*output_gate_type"),
        ("qwen2", {"is_causal": False}, "feature-unsupported: .*is_causal"),
        ("llama", {"rope_traditional": True}, "feature-unsupported: .*rope_traditional"),
        ("llama", {"final_logit_softcapping": 30}, "feature-unsupported: .*final_logit_soft"),
        ("llama", {"rope_version": 2}, "feature-unsupported: .*rope_version"),
        ("llama", rope(spiral=1), "feature-unsupported: .*rope_parameters.spiral"),
        ("llama", {"text_config": {"rope_theta": 5}}, "feature-unsupported: .*text_config"),
        ("llama", rope(partial_rotary_factor=0.5), "config-invalid: .*partial_rotary_factor"),
        ("llama", rope({"rope_type": "yarn"}), "config-invalid: .*rope_parameters.factor"),
        ("qwen3", {"head_dim": ABSENT}, rf"tensor-shape: .*call for \[512, {HIDDEN}\]"),
        ("qwen3_5", {"head_dim": ABSENT}, rf"tensor-shape: .*call for \[2048, {HIDDEN}\]"),
        ("llama", {"transformers_weights": "../w.safetensors"}, "config-invalid: .*transformers_w"),
        ("llama", {"transformers_weights": "w.safetensors"}, "file-missing: .*w.safetensors"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(plangate, tmp_path, family, given, says):
    assert re.match(says, refusal(plangate, Checkpoint(family).write(tmp_path / "m", **given)))


def test_yarn_extends_the_context(plangate, tmp_path):
    model = Checkpoint("qwen2").write(tmp_path / "m", **rope(factor=8))
    assert plangate.logits(model, [1] * 64).shape[0] == 64
    assert (
        plangate.refused("run", model, "--ids", ",".join("1" * 65), "-n", 0) == "context-exceeded"
    )


@pytest.mark.parametrize(
    ("given", "window"),
    [
        ({"use_sliding_window": True, "max_position_embeddings": 4097}, 4096),
        (WINDOW | {"sliding_window": CONTEXT} | rope(factor=8), CONTEXT),
    ],
)
def test_a_window_that_only_a_long_prompt_meets_is_planned(plangate, tmp_path, given, window):
    plan = plangate("plan", Checkpoint("qwen3_moe").write(tmp_path / "m", **given))
    assert plan["model"]["window"]["size"] == window
    assert {"role": "local_attn", "op": "attn_step", "executor": "target_or_host"} in plan["ops"]


def test_an_accepted_key_is_named_by_packs_and_reports(plangate, tmp_path):
    model = Checkpoint("qwen3_5")
    plain = float_logits(plangate, model.write(tmp_path / "plain"))
    model.config = {"model_type": "qwen3_5", "odd": 1, "text_config": model.config | {"even": 2}}
    folder, pack = model.write(tmp_path / "m"), tmp_path / "pack"
    flags = ["--accept-key", "odd", "--accept-key", "text_config.even", "--accept-key", "absent"]
    keys = ["odd", "text_config.even"]

    assert "apply text_config.even," in refusal(plangate, folder, *flags[:2])
    assert float_logits(plangate, folder, *flags) == plain
    # The pack that is now in the cache does not answer for the flag.
    assert plangate.refused("plan", folder, "--weights", "float") == "feature-unsupported"
    assert plangate("pack", folder, "-o", pack, *flags)["accepted_keys"] == keys
    assert plangate("pack", pack, "-o", tmp_path / "again")["accepted_keys"] == keys
    run = plangate.command("run", pack, "--ids", 1, "-n", 1)
    assert ", ".join(keys) in subprocess.run(run, capture_output=True, text=True, check=True).stderr
    plangate("gate", folder, *flags, "--only", "codec", "--report", tmp_path / "report")
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert report["subjects"][0]["model_identity"]["accepted_keys"] == keys
    assert ", ".join(keys) in (tmp_path / "report/report.html").read_text()


def test_a_known_setting_cannot_be_accepted(plangate, tmp_path):
    folder = Checkpoint("llama").write(tmp_path / "m", sliding_window=4)
    assert "sliding_window" in refusal(plangate, folder, "--accept-key", "sliding_window")


def test_tied_weights_may_be_stored_under_either_name(plangate, tmp_path):
    model = Checkpoint("llama")
    model.config["tie_word_embeddings"] = True
    del model.tensors["lm_head.weight"]
    expected = float_logits(plangate, model.write(tmp_path / "embedding"))
    model.tensors["lm_head.weight"] = model.tensors.pop("model.embed_tokens.weight")
    assert float_logits(plangate, model.write(tmp_path / "head")) == expected
    untied = model.write(tmp_path / "untied", tie_word_embeddings=False)
    assert re.match("tensor-missing: .*embed_tokens", refusal(plangate, untied))


def test_the_named_weights_come_first_and_an_index_last(plangate, tmp_path):
    model = Checkpoint("llama")
    old = float_logits(plangate, model.write(tmp_path / "m"))
    (tmp_path / "m/old").mkdir()
    (tmp_path / "m/model.safetensors").rename(tmp_path / "m/old/w.safetensors")
    index = {"weight_map": dict.fromkeys(model.tensors, "old/w.safetensors")}
    (tmp_path / "m/model.safetensors.index.json").write_text(json.dumps(index))
    model.tensors["model.norm.weight"] *= 2
    new = float_logits(plangate, model.write(tmp_path / "new"))
    assert float_logits(plangate, model.write(tmp_path / "m")) == new != old
    for name in ("model.safetensors.index.json", "old/w.safetensors"):
        assert float_logits(plangate, model.write(tmp_path / "m", transformers_weights=name)) == old
    (tmp_path / "new/model.safetensors").rename(tmp_path / "m/old/w.safetensors")
    assert float_logits(plangate, tmp_path / "m") == new


@pytest.mark.parametrize("fault", ["repeated", "appended", "unlisted"])
def test_tensors_must_cover_the_data(plangate, tmp_path, fault):
    file = Checkpoint("llama").write(tmp_path / "m") / "model.safetensors"
    data = file.read_bytes()
    entry = re.search(rb'"lm_head.weight": \{.*?\}, ', data)[0]
    file.write_bytes(
        {
            "repeated": data[:20000] + data[20000 - 4096 :],
            "appended": data + b"\0",
            "unlisted": data.replace(entry, b" " * len(entry)),
        }[fault]
    )
    assert re.match("file-corrupt: .*no tensor holds", refusal(plangate, file.parent))
