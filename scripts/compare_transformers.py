#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Draws seeded tiny models, and requires that plangate matches transformers or refuses by name.

Each model is saved as a Hugging Face folder, and transformers computes its logits from that folder.
Tokenizers are drawn by compare_tokenizers.py. The packages are in ci/models-requirements.txt, and
`ci/full transformers` installs them and runs this. To look into one seed, keep its folder:

    scripts/compare_transformers.py build/bin/plangate --seed 17 --models 1 --keep /tmp/kept

The exit status is 1 if anything differs or crashes, or if more than 5% of the draws are refused.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import compare_tokenizers
import numpy as np
import torch
import transformers
from safetensors.torch import save_file

Json = dict[str, Any]

TOLERANCE = 2e-4
MOST_PARAMETERS = 3_000_000
RARELY = 0.005  # The chance of a setting that no published model has, and plangate may refuse.
FAMILIES = [
    *("llama", "qwen2", "qwen3", "qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text"),
    *("mistral", "bitnet", "gemma3_text", "phi3", "gpt2"),
]
ACTIVATIONS = ["silu", "gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "relu2"]
EPSILONS = [1e-6, 1e-5, 1e-3, 0.02]
THETAS = [100, 1000.0, 10000.0, 5e5, 1e6]
FLAGS = [False, True]
LOCAL, GLOBAL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
ORIGINAL = "original_max_position_embeddings"
# Each of these is a setting of some family, and is drawn for the others.
FOREIGN: Json = {
    **dict.fromkeys(["attention_bias", "mlp_bias", "use_sliding_window"], True),
    **dict.fromkeys(["norm_topk_prob", "scale_attn_weights"], False),
    **dict.fromkeys(["hidden_act", "hidden_activation", "activation_function"], "relu"),
    **dict.fromkeys(["rms_norm_eps", "layer_norm_epsilon", "partial_rotary_factor"], 0.5),
    **dict.fromkeys(["max_window_layers", "num_key_value_heads", "decoder_sparse_step"], 1),
    **dict.fromkeys(["sliding_window_pattern", "full_attention_interval"], 2),
    **dict.fromkeys(["sliding_window", "query_pre_attn_scalar", "n_inner"], 5),
    **dict.fromkeys(["rope_local_base_freq", "rope_theta", "final_logit_softcapping"], 50.0),
}
# Published models have these keys, which change no logit.
LEFTOVERS: dict[str, Json] = {
    "llama": {"pretraining_tp": 2, "attention_dropout": 0.1, "use_cache": False},
    "qwen2": {"use_mrope": False},
    "qwen3_moe": {"router_aux_loss_coef": 0.001, "output_router_logits": False},
    "qwen3_5_text": {"attn_output_gate": True, "mlp_only_layers": [], "mamba_ssm_dtype": "float32"},
    "gemma3_text": {"cache_implementation": "hybrid", "_sliding_window_pattern": 6},
    "phi3": {"attention_bias": False, "lm_head_bias": False, "mlp_bias": False, "embd_pdrop": 0.1}
    | {"full_attn_mod": 1, "interpolate_factor": 1, "resid_pdrop": 0.1},
    "gpt2": {"n_ctx": 1024, "n_special": 0, "predict_special_tokens": True, "attn_pdrop": 0.1}
    | {"summary_type": "cls_index", "summary_use_proj": True, "summary_activation": None},
}


class Draw:
    """One model's config.json, and the length of its prompt."""

    def __init__(self, family: str, rng: random.Random) -> None:
        self.rng = rng
        self.hybrid = family.startswith("qwen3_5")
        self.gemma, self.phi3 = family == "gemma3_text", family == "phi3"
        self.fields = {f.name: f for f in dataclasses.fields(transformers.CONFIG_MAPPING[family])}
        self.config: Json = {"model_type": family}
        self.window = rng.choice([1, 2, 3, 5, 8, 16, 17, 32, 40, 130])
        self.length = self.window + rng.randint(6, 30) + 130 * self.maybe(0.1)
        self.contexts = [self.length, 512, 4096]
        self.setting("vocab_size", [33, 64, 100], absent=RARELY)
        self.setting("tie_word_embeddings", FLAGS)
        self.setting("eos_token_id", [2, [1, 2]])
        self.config["pad_token_id"] = rng.choice([0, None])
        if family == "gpt2":
            self.gpt2()
        else:
            self.decoder()
            self.layer_kinds()
            self.experts()
            self.ropes()
        if self.maybe(0.3):
            self.config = LEFTOVERS.get(family, {}) | self.config
        if self.maybe(0.1):
            key = rng.choice([key for key in FOREIGN if key not in self.fields])
            self.config.setdefault(key, FOREIGN[key])

    def maybe(self, chance: float = 0.5) -> bool:
        return self.rng.random() < chance

    def setting(self, key: str, values: Sequence[Any], absent: float = 0.25) -> Any:
        """Draws a key if the family has it, and returns the value that then applies."""
        if key not in self.fields:
            return None
        if self.maybe(absent):
            return self.fields[key].default
        nullable = "None" in str(self.fields[key].type)
        self.config[key] = None if nullable and self.maybe(0.1) else self.rng.choice(values)
        return self.config[key]

    def some(self, chance: float = 0.5, **choices: Sequence[Any]) -> Json:
        return {key: self.rng.choice(each) for key, each in choices.items() if self.maybe(chance)}

    def gpt2(self) -> None:
        heads = self.setting("n_head", [1, 2, 3, 4], absent=RARELY)
        self.setting("n_embd", [heads * size for size in (8, 12, 16, 32)], absent=0)
        self.setting("n_layer", [1, 2, 3], absent=RARELY)
        self.setting("n_positions", self.contexts)
        self.setting("n_inner", [24, 50, 64])
        self.setting("activation_function", ACTIVATIONS)
        self.setting("layer_norm_epsilon", EPSILONS)
        for key in ["scale_attn_weights", "scale_attn_by_inverse_layer_idx"]:
            self.setting(key, FLAGS)
        self.setting("reorder_and_upcast_attn", FLAGS)
        if self.maybe(4 * RARELY):
            alias, key = self.rng.choice(list(transformers.GPT2Config.attribute_map.items()))
            if key in self.config:
                self.config[alias] = self.config.pop(key)

    def decoder(self) -> None:
        # Gemma's releases leave out the number of heads, and its default is 8.
        headless = self.maybe(0.15 if self.gemma else RARELY)
        groups = self.setting("num_key_value_heads", [1, 2] if headless else [1, 2, 3], absent=0.15)
        counts = [(groups or 2) * each for each in ([1] if (groups or 0) > 8 else [1, 2, 3, 4])]
        heads = self.setting("num_attention_heads", counts, absent=headless)
        sizes = [4, 8] if heads > 8 else [8, 12, 16, 32]
        hidden = self.setting("hidden_size", [heads * size for size in sizes], absent=0)
        sizes = [8, 16, 24, 32, 64]
        if "head_dim" in self.fields:
            self.setting("head_dim", sizes)
        elif self.config["model_type"] == "bitnet":  # Its heads must be as wide as the model.
            self.config |= self.some(0.2, head_dim=[hidden // heads])
        else:
            self.config |= self.some(0.15 if self.phi3 else 0.4, head_dim=sizes)
        default = self.fields["head_dim"].default if "head_dim" in self.fields else None
        self.head_dim = self.config.get("head_dim", default) or hidden // heads
        depths = [1, 2, 3, 4] + [6, 7] * (self.gemma or self.hybrid)
        self.layers = self.setting("num_hidden_layers", depths, absent=RARELY)
        self.setting("intermediate_size", [24, 50, 64, 136], absent=RARELY)
        self.setting("max_position_embeddings", self.contexts)
        self.setting("rms_norm_eps", EPSILONS)
        self.setting("attention_bias", FLAGS)
        self.setting("mlp_bias", FLAGS)
        # A hybrid's activation is also that of its convolution.
        usual = self.hybrid and not self.maybe(4 * RARELY)
        self.setting("hidden_act", ["silu"] if usual else ACTIVATIONS)
        self.setting("hidden_activation", ACTIVATIONS)
        self.setting("query_pre_attn_scalar", [4, 24, self.head_dim, 168])
        for key in ["final_logit_softcapping", "attn_logit_softcapping"]:
            self.setting(key, [3.0] if self.maybe(4 * RARELY) else [None])
        self.setting("use_bidirectional_attention", [self.maybe(RARELY)])

    def layer_kinds(self) -> None:
        switched = self.setting("use_sliding_window", [False, True, True, True], absent=0.15)
        window = self.setting("sliding_window", [self.window] * 9 + [2**18], absent=0.1)
        self.setting("max_window_layers", range(self.layers + 1), absent=0.1)
        kinds = [GLOBAL, LINEAR if self.hybrid else LOCAL if window else GLOBAL]
        listed = self.rng.choices(kinds[:1] if switched is False else kinds, k=self.layers)
        if "layer_types" in self.fields:
            self.setting("layer_types", [listed], absent=0.5)
        # With this key, transformers loads a Mistral as a Ministral, which needs head_dim.
        elif self.maybe(0.3 if self.config["model_type"] == "mistral" else 4 * RARELY):
            self.config |= {"layer_types": listed, "head_dim": self.head_dim}
        if self.gemma:
            self.config |= self.some(0.7, sliding_window_pattern=[1, 2, 3])
        if self.hybrid:
            self.config |= self.some(0.7, full_attention_interval=[1, 2, 3])
            keys = self.setting("linear_num_key_heads", [1, 2], absent=0.05)
            self.setting("linear_num_value_heads", [keys, 2 * keys, 4 * keys], absent=0.05)
            self.setting("linear_key_head_dim", [8, 16, 24], absent=0.05)
            self.setting("linear_value_head_dim", [8, 16, 24], absent=0.05)
            self.setting("linear_conv_kernel_dim", [2, 3, 4, 5])

    def experts(self) -> None:
        if count := self.setting("num_experts", [2, 5, 9], absent=0.03):
            self.setting("num_experts_per_tok", range(1, min(count, 4) + 1), 0.25 * (count > 8))
            self.setting("moe_intermediate_size", [8, 20, 32], absent=0.03)
            self.setting("shared_expert_intermediate_size", [16, 40], absent=0.1)
            self.setting("norm_topk_prob", FLAGS)
            self.setting("decoder_sparse_step", [1, 1, 2])
            self.setting("mlp_only_layers", [[], [0], [1, 2]])

    def scaling(self, pairs: int, original: int) -> Json:
        """A rope's block, without rope_theta."""
        kinds = ["longrope"] if self.phi3 else ["linear", "llama3", "yarn"] * 3 + ["longrope"]
        kind = "default" if self.maybe(0.35) else self.rng.choice(kinds)
        if not self.phi3 and self.maybe(2 * RARELY):
            kind = self.rng.choice(["dynamic", "proportional"])
        name = self.rng.choice([kind] * 4 + ["su", "yarn"]) if self.phi3 and kind in kinds else kind
        keys = self.rng.choice([["rope_type"], ["rope_type"], ["type"], ["type", "rope_type"]])
        block: Json = dict.fromkeys(keys, name)
        if kind != "default" and (kind != "longrope" or self.maybe(0.3)):
            block["factor"] = self.rng.choice([1.0, 2, 2.5, 8.0, *[None] * (kind == "yarn")])
        if kind in ("llama3", "yarn", "longrope") and self.maybe(0.3 if self.phi3 else 0.8):
            block[ORIGINAL] = original
        if kind in ("yarn", "longrope"):
            block |= self.some(0.3, attention_factor=[0.8, 1.25, None])
        if kind == "llama3":
            block |= self.some(1, low_freq_factor=[1.0, 2], high_freq_factor=[3, 4.0])
        if kind == "yarn":
            block |= self.some(0.4, beta_fast=[4, 16.0, None], beta_slow=[0.5, 2], truncate=FLAGS)
            block |= self.some(0.4, mscale=[0.7, 1.0], mscale_all_dim=[0, 0.5, 1.0])
        if kind == "longrope":
            for key, most in [("short_factor", 3), ("long_factor", 40)]:
                block[key] = sorted(round(self.rng.uniform(1, most), 3) for _ in range(pairs))
        if self.hybrid and self.maybe():
            block |= {"mrope_section": [1, 1, max(pairs - 2, 0)], "mrope_interleaved": True}
        return block

    def ropes(self) -> None:
        shares = [share for share in (0.25, 0.5, 0.75, 1.0) if self.head_dim * share % 2 == 0]
        partial = self.hybrid and 0.25 not in shares
        shared = self.some(partial or 0.6 * (self.hybrid or self.phi3), share=shares)
        share = shared.get("share", 0.25 if self.hybrid else 1)
        pairs = int(self.head_dim * share) // 2
        original = self.rng.choice([self.length // 2, self.length - 1, self.length, 256])
        if self.maybe(0.8 if self.phi3 else 0.05):
            self.config[ORIGINAL] = self.rng.choice([original, original, 8])
        beside = {"partial_rotary_factor": share} if shared else {}
        thetas = {"rope_theta": THETAS} | ({"rope_local_base_freq": THETAS} if self.gemma else {})

        def newer() -> Json:
            return self.scaling(pairs, original) | self.some(0.8, rope_theta=THETAS) | beside

        spelling = self.rng.choice(["4"] * 5 + ["5"] * 4 + ["both"])
        if spelling != "5":
            self.config |= self.some(0.75, **thetas) | beside
            if self.maybe(0.9):
                block = self.scaling(pairs, original)
                plain = block.get("rope_type", block.get("type")) == "default" and self.maybe(0.7)
                self.config["rope_scaling"] = None if plain else block
        if spelling != "4" and self.gemma:
            kinds = [LOCAL] * self.maybe(0.9) + [GLOBAL]
            self.config["rope_parameters"] = {kind: newer() for kind in kinds}
        elif spelling != "4":
            self.config["rope_parameters"] = newer()


def empty_model(folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config)


def random_weights(model: Any, rng: random.Random) -> Json:
    """Embeddings are small so that epsilon matters, and the last norm brings logits to about 2."""
    generator = np.random.default_rng(rng.getrandbits(64))
    family = model.config.model_type
    weights = {}
    for name, parameter in model.named_parameters():
        shape = tuple(parameter.shape)
        values = generator.standard_normal(shape, dtype=np.float32)
        if any(part in name for part in ("embed_tokens", "wte", "wpe", "lm_head")):
            values *= 0.02
        elif len(shape) > 1:
            values /= math.sqrt(shape[0 if family == "gpt2" else -1])
        elif name.endswith("A_log"):
            values -= 1.5
        else:
            values *= 0.3
            adds_one = family.startswith(("gemma", "qwen3_5")) and "linear_attn" not in name
            if name in ("model.norm.weight", "transformer.ln_f.weight"):
                values = (1 + values) * (100 / math.sqrt(shape[0]))
            elif name.endswith("weight") and not adds_one:
                values += 1
        weights[name] = torch.from_numpy(values)
    return weights


def single_experts(weights: Json) -> Json:
    singly = {}
    for name, values in weights.items():
        start, fused, end = name.partition(".experts.")
        if not fused:
            singly[name] = values
            continue
        parts = ["gate_proj", "up_proj"] if end == "gate_up_proj" else [end]
        for number, expert in enumerate(values):
            for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
                singly[f"{start}.experts.{number}.{part}.weight"] = matrix
    return singly


def write_json(path: Path, content: Json) -> None:
    path.write_text(json.dumps(content) + "\n")


def save_model(config: Json, folder: Path, rng: random.Random, dtypes: list[str]) -> bool:
    """Stores random weights in one of the published layouts, unless they would be too many."""
    folder.mkdir(parents=True, exist_ok=True)
    dtype = rng.choice(dtypes)
    config = config | {rng.choice(["dtype", "torch_dtype"]): dtype}
    family = config["model_type"]
    nested = family.startswith("qwen3_5") and rng.random() < 0.5
    if nested:
        tied = {"tie_word_embeddings": config.get("tie_word_embeddings", False)}
        config = {"model_type": family.removesuffix("_text"), "text_config": config, **tied}
    write_json(folder / "config.json", config)
    model = empty_model(folder)
    if model.num_parameters() > MOST_PARAMETERS:
        return False
    weights = random_weights(model, rng)
    if "lm_head.weight" not in weights and rng.random() < 0.15:
        weights["lm_head.weight"] = next(iter(weights.values()))
    if rng.random() < 0.5:
        weights = single_experts(weights)
    if nested:
        weights = {n.replace("model.", "model.language_model."): v for n, v in weights.items()}
    if family == "gpt2" and rng.random() < 0.5:  # The first releases also hold each layer's mask.
        weights = {name.removeprefix("transformer."): values for name, values in weights.items()}
        if (size := model.config.n_positions) <= 512:
            mask = torch.ones(1, 1, size, size).tril()
            weights |= {f"h.{layer}.attn.bias": mask for layer in range(model.config.n_layer)}
    count = rng.choice([1, 1, 1, 2, 3])
    shards = [f"model-{at + 1:05}-of-{count:05}.safetensors" for at in range(count)]
    shards = shards if count > 1 else ["model.safetensors"]
    places = {name: shards[at % count] for at, name in enumerate(weights)}
    for shard in shards:
        names = [name for name in weights if places[name] == shard]
        stored = {name: weights[name].to(getattr(torch, dtype), copy=True) for name in names}
        save_file(stored, folder / shard, {"format": "pt"})
    if count > 1:
        write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})
    return True


def reference(folder: Path, length: int, rng: random.Random) -> tuple[Json, Any]:
    """A prompt, with the flags that plangate needs for it, and transformers' logits."""
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if loading["missing_keys"]:
        raise ValueError(f"it did not load {sorted(loading['missing_keys'])}")
    ids = [rng.randrange(model.config.vocab_size) for _ in range(length)]
    with torch.no_grad():
        logits = model(torch.tensor([ids]), use_cache=False).logits[0]
    if not logits.isfinite().all():
        raise ValueError("its logits are not finite")
    ropes = getattr(model.config, "rope_parameters", None) or {}
    past = any(
        isinstance(rope, dict) and rope.get("rope_type") == "longrope" and length > rope[ORIGINAL]
        for rope in [ropes, *ropes.values()]
    )
    return {"ids": ids, "flags": ["--max-context", str(length)] * past}, logits


def save_expected(folder: Path, prompt: Json, logits: Any) -> None:
    versions = {"transformers": transformers.__version__, "torch": torch.__version__}
    write_json(folder / "expected.json", {"made_with": versions, "prompts": [prompt]})
    save_file({f"{prompt['name']}.logits": logits}, folder / "expected.safetensors")


def compare_model(program: str, seed: int, folder: Path) -> tuple[str, str]:
    """The outcome, and what there is to say of it."""
    rng = random.Random(seed)
    family = FAMILIES[seed % len(FAMILIES)]
    draw = Draw(family, rng)
    try:
        while not save_model(draw.config, folder, rng, ["float32", "float16", "bfloat16"]):
            draw = Draw(family, rng)
        if rng.random() < 0.15:  # Every key is then spelt out, as transformers writes it.
            transformers.AutoConfig.from_pretrained(folder).save_pretrained(folder)
        prompt, logits = reference(folder, draw.length, rng)
    except Exception as error:
        return "failed in transformers", f"{family}: {' '.join(repr(error).split())[:200]}"
    save_expected(folder, {"name": "drawn", **prompt}, logits)
    with tempfile.TemporaryDirectory(prefix="run-") as scratch:
        output = Path(scratch) / "logits"
        command = [program, "run", str(folder), "--ids", ",".join(map(str, prompt["ids"]))]
        command += ["-n", "0", "--weights", "float", "--kv", "f32", "--threads", "1", "--json"]
        command += ["--cache-dir", f"{scratch}/packs", "--logits", str(output), *prompt["flags"]]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        except subprocess.TimeoutExpired:
            return "crashed", f"{family}: it did not end"
        if done.returncode == 2 and '"refused"' in done.stdout:
            refusal = json.loads(done.stdout)["refused"]
            detail = refusal["detail"].replace(f"{folder}/", "")
            return f"refused as {refusal['name']}", f"{family}: {detail}"
        if done.returncode != 0:
            return "crashed", f"{family}: status {done.returncode}: {done.stderr[-200:].strip()}"
        got, want = np.fromfile(output, np.float32), logits.numpy()
    if got.size != want.size:
        return "differ", f"{family}: {got.size} logits, not {want.size}"
    errors = np.abs(got.reshape(want.shape) - want).max(axis=1)
    if (wrong := np.flatnonzero(~(errors <= TOLERANCE))).size:
        return "differ", f"{family}: by {errors.max():.2g}, from row {wrong[0]} of {len(want)}"
    return "match", ""


def golden_configs() -> dict[str, Json]:
    """The stored models. Their prompts have 14 tokens."""
    sizes: Json = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    delta = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 8}
    delta |= {"linear_value_head_dim": 8, "full_attention_interval": 2}
    hybrid_experts = delta | experts | {"shared_expert_intermediate_size": 16}
    window = {"use_sliding_window": True, "sliding_window": 5}
    linear = {"rope_type": "linear", "factor": 4.0}
    yarn = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 64, "rope_theta": 1000.0}
    llama3 = yarn | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}

    def longrope(pairs: int, **keys: Any) -> Json:
        short, long = ([1 + step * at for at in range(1, pairs + 1)] for step in (0.25, 3.0))
        return {"short_factor": short, "long_factor": long, **keys}

    def model(family: str, *parts: Json, **keys: Any) -> Json:
        config: Json = {"model_type": family, "vocab_size": 48}
        config |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        own = {"n_embd": 32, "n_head": 2, "n_layer": 2, "n_positions": 16}
        for part in (own if family == "gpt2" else sizes, *parts, keys):
            config |= part
        return config

    return {
        "llama-biases": model("llama", attention_bias=True, mlp_bias=True, rope_scaling=llama3),
        "llama-gelu": model("llama", hidden_act="gelu", tie_word_embeddings=True),
        "qwen2-later-layers": model("qwen2", window, max_window_layers=1),
        "qwen2-window-off": model("qwen2", sliding_window=5, max_window_layers=0),
        "qwen3-layer-types": model("qwen3", window, layer_types=[LOCAL, GLOBAL]),
        "qwen3-yarn": model("qwen3", rope_parameters=yarn, hidden_act="relu"),
        "qwen3_moe-window": model("qwen3_moe", experts, window, max_window_layers=2),
        "qwen3_moe-gelu": model("qwen3_moe", experts, mlp_only_layers=[0], hidden_act="gelu_new"),
        "qwen3_5-defaults": model("qwen3_5_text", delta),
        "qwen3_5_moe-yarn": model("qwen3_5_moe_text", hybrid_experts, rope_parameters=yarn),
        "mistral-window": model("mistral", sliding_window=4, head_dim=8),
        "mistral-layer-types": model("mistral", sliding_window=6, layer_types=[GLOBAL, LOCAL]),
        "bitnet-defaults": model("bitnet"),
        "bitnet-biases": model("bitnet", attention_bias=True, tie_word_embeddings=True),
        "gemma3_text-older-keys": model(
            "gemma3_text",
            {"sliding_window": 5, "sliding_window_pattern": 2, "query_pre_attn_scalar": 24},
            {"rope_theta": 5000.0, "rope_local_base_freq": 100.0, "rope_scaling": linear},
        ),
        "gemma3_text-newer-keys": model(
            "gemma3_text",
            {"sliding_window": 3, "layer_types": [GLOBAL, LOCAL], "attention_bias": True},
            {"rope_parameters": {GLOBAL: yarn, LOCAL: linear}, "tie_word_embeddings": False},
        ),
        "phi3-short-factors": model(
            "phi3",
            {ORIGINAL: 14, "max_position_embeddings": 64, "partial_rotary_factor": 0.75},
            rope_scaling=longrope(6, type="su"),
        ),
        "phi3-long-factors": model(
            "phi3",
            {ORIGINAL: 8, "max_position_embeddings": 64, "sliding_window": 9},
            rope_parameters=longrope(8, rope_type="longrope", attention_factor=1.25),
        ),
        "gpt2-defaults": model("gpt2"),
        "gpt2-inverse-layer": model("gpt2", n_inner=40, scale_attn_by_inverse_layer_idx=True),
        "gpt2-unscaled": model(
            "gpt2",
            {"n_inner": 24, "scale_attn_weights": False, "activation_function": "relu"},
            {"layer_norm_epsilon": 1e-3, "tie_word_embeddings": False},
        ),
    }


def write_goldens(root: Path) -> None:
    for name, config in golden_configs().items():
        rng, folder = random.Random(name), root / name
        shutil.rmtree(folder, ignore_errors=True)
        save_model(config, folder, rng, ["float16", "bfloat16"])
        prompt, logits = reference(folder, 14, rng)
        save_expected(folder, {"name": "drawn", **prompt}, logits)


def compare_tokenizer(program: str, seed: int, folder: Path) -> tuple[str, str]:
    return compare_tokenizers.compare(program, seed, folder, [])


def passes(kind: str, count: int, args: argparse.Namespace) -> bool:
    if count < 1:
        return True
    compare = compare_model if kind == "model" else compare_tokenizer
    outcomes: Counter[str] = Counter()
    for seed in range(args.seed, args.seed + count):
        with tempfile.TemporaryDirectory(prefix="compare-") as scratch:
            folder = (args.keep or Path(scratch)) / f"{kind}-{seed}"
            outcome, detail = compare(args.program, seed, folder)
        outcomes[outcome] += 1
        if detail:
            print(f"{kind} {seed}: {outcome}: {detail}", flush=True)
    print(f"{kind}s: " + ", ".join(f"{number} {name}" for name, number in outcomes.most_common()))
    refused = sum(number for name, number in outcomes.items() if name.startswith("refused"))
    few = refused <= compare_tokenizers.MOST_REFUSED * (refused + outcomes["match"])
    return few and outcomes["match"] > 0 and not outcomes["differ"] and not outcomes["crashed"]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program", nargs="?", help="the plangate to run")
    parser.add_argument("--models", type=int, default=0, metavar="N", help="models to draw")
    parser.add_argument("--tokenizers", type=int, default=0, metavar="N", help="tokenizers to draw")
    parser.add_argument("--seed", type=int, default=0, help="of the first; each next adds one")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder to leave them in")
    parser.add_argument("--write-goldens", type=Path, metavar="DIR", help="store the fixed models")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    if args.write_goldens:
        write_goldens(args.write_goldens)
        return 0
    if not args.program or max(args.models, args.tokenizers) < 1:
        parser.error("give a program with --models or --tokenizers, or give --write-goldens")
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists")
    passed = [passes("model", args.models, args), passes("tokenizer", args.tokenizers, args)]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
