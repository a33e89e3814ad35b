# SPDX-License-Identifier: Apache-2.0
"""Small seeded Hugging Face folders, which a test may change before it writes them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from formats import Array, write_safetensors

IDS = [3, 41, 7, 7, 60, 19, 2, 33]
HIDDEN, HEAD, WORDS, WIDTH, EXPERTS, CONTEXT = 128, 32, 64, 256, 3, 32
ABSENT = object()


class Checkpoint:
    """Two layers, of which a hybrid's first is DeltaNet's."""

    def __init__(self, family: str) -> None:
        self.rng = np.random.default_rng(7)
        self.tensors: dict[str, Array] = {}
        self.config: dict[str, Any] = {
            "model_type": family,
            "vocab_size": WORDS,
            "hidden_size": HIDDEN,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": HEAD,
            "max_position_embeddings": CONTEXT,
        }
        hybrid = family.startswith("qwen3_5")
        self.add("model.embed_tokens.weight", WORDS, HIDDEN)
        self.add("lm_head.weight", WORDS, HIDDEN)
        self.add("model.norm.weight", HIDDEN)
        for layer in ("model.layers.0.", "model.layers.1."):
            self.add(layer + "input_layernorm.weight", HIDDEN)
            self.add(layer + "post_attention_layernorm.weight", HIDDEN)
            if hybrid and layer.endswith("0."):
                self.add_delta_net(layer + "linear_attn.")
            else:
                self.add_attention(layer + "self_attn.", family, 2 if hybrid else 1)
            if family.endswith("moe"):
                self.add_experts(layer + "mlp.", hybrid)
            else:
                self.add_network(layer + "mlp.")

    def add(self, name: str, *shape: int) -> None:
        """Values are multiples of 2^-10, so that adding 1 to them is exact."""
        values = self.rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape)
        self.tensors[name] = (np.round(values * 1024) / 1024).astype("f4")

    def add_attention(self, stem: str, family: str, queries: int) -> None:
        for name, rows in (("q", queries * HIDDEN), ("k", 2 * HEAD), ("v", 2 * HEAD)):
            self.add(f"{stem}{name}_proj.weight", rows, HIDDEN)
            if family == "qwen2":
                self.add(f"{stem}{name}_proj.bias", rows)
            if family.startswith("qwen3") and name != "v":
                self.add(f"{stem}{name}_norm.weight", HEAD)
        self.add(stem + "o_proj.weight", HIDDEN, HIDDEN)

    def add_delta_net(self, stem: str) -> None:
        self.config |= {
            "full_attention_interval": 2,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": HEAD,
            "linear_value_head_dim": HEAD,
        }
        for name, rows in (("qkv", 8 * HEAD), ("z", 4 * HEAD), ("a", 4), ("b", 4)):
            self.add(f"{stem}in_proj_{name}.weight", rows, HIDDEN)
        self.add(stem + "conv1d.weight", 8 * HEAD, 1, 4)
        self.add(stem + "A_log", 4)
        self.add(stem + "dt_bias", 4)
        self.add(stem + "norm.weight", HEAD)
        self.add(stem + "out_proj.weight", HIDDEN, 4 * HEAD)

    def add_network(self, stem: str) -> None:
        self.add(stem + "gate_proj.weight", WIDTH, HIDDEN)
        self.add(stem + "up_proj.weight", WIDTH, HIDDEN)
        self.add(stem + "down_proj.weight", HIDDEN, WIDTH)

    def add_experts(self, stem: str, shared: bool) -> None:
        self.config |= {
            "num_experts": EXPERTS,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": WIDTH,
            "norm_topk_prob": True,
        }
        self.add(stem + "gate.weight", EXPERTS, HIDDEN)
        for expert in range(EXPERTS):
            self.add_network(f"{stem}experts.{expert}.")
        if shared:
            self.config["shared_expert_intermediate_size"] = WIDTH
            self.add(stem + "shared_expert_gate.weight", 1, HIDDEN)
            self.add_network(stem + "shared_expert.")

    def write(self, folder: Path, **changes: Any) -> Path:
        """A setting that is changed to ABSENT is left out."""
        folder.mkdir(exist_ok=True)
        config = {k: v for k, v in (self.config | changes).items() if v is not ABSENT}
        (folder / "config.json").write_text(json.dumps(config))
        write_safetensors(folder / "model.safetensors", self.tensors)
        return folder


def float_logits(plangate: Any, model: Path, *flags: str) -> bytes:
    return bytes(plangate.logits(model, IDS, "--weights", "float", "--kv", "f32", *flags).tobytes())


def refusal(plangate: Any, model: Path, *flags: str) -> str:
    """The name and the detail. No pack may be left behind."""
    pack = model.with_name("refused-pack")
    refused = plangate("pack", model, "-o", pack, *flags, status=2)["refused"]
    assert not pack.exists()
    return f"{refused['name']}: {refused['detail']}"
