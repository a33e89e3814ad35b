# SPDX-License-Identifier: Apache-2.0
"""Trains the demo model, a ternary hybrid with an MTP head, on the King James Bible.

    apt-get install python3-torch bible-kjv
    /usr/bin/python3 scripts/train_demo.py trained
    plangate pack trained -o fixtures/demo --draft mtp --draft-tau 0.3

It writes a Hugging Face folder. Training is seeded, but its floats differ between machines.
"""

import argparse
import json
import re
import struct
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

Tensor = Any
Weights = dict[str, Tensor]

VOCABULARY, HIDDEN, FFN, HEADS, HEAD_DIM, ROTARY, TAPS = 1024, 128, 384, 4, 32, 16, 4
LAYERS = ["linear_attention", "linear_attention", "full_attention"]
LENGTH, BATCH, THETA, EPSILON = 64, 16, 1e4, 1e-6
EMBEDDING = "model.embed_tokens.weight"
# GPT-2's split, for ASCII.
WORD = re.compile(r"'s|'t|'re|'ve|'m|'ll|'d| ?[A-Za-z]+| ?\d+| ?[^\sA-Za-z\d]+|\s+")


def read_text() -> str:
    command = ["bible", "-f", "Gen1:1-Rev22:21"]
    verses = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return " ".join(verse.partition(" ")[2] for verse in verses.splitlines())


def learn_tokens(text: str) -> tuple[list[tuple[str, str]], dict[str, list[str]]]:
    """Byte-pair merges, and each word's pieces under them."""
    counts = Counter(WORD.findall(text))
    pieces = {word: list(word) for word in counts}
    pairs: Counter[tuple[str, str]] = Counter()
    for word, count in counts.items():
        for pair in pairwise(word):
            pairs[pair] += count
    merges: list[tuple[str, str]] = []
    while len(merges) < VOCABULARY - 256:
        best = max(pairs, key=pairs.__getitem__)
        merges.append(best)
        joined = "".join(best)
        for word in [word for word in pieces if joined in word]:
            parts, at = pieces[word], 0
            for pair in pairwise(parts):
                pairs[pair] -= counts[word]
            while at < len(parts) - 1:
                if (parts[at], parts[at + 1]) == best:
                    parts[at : at + 2] = [joined]
                at += 1
            for pair in pairwise(parts):
                pairs[pair] += counts[word]
    return merges, pieces


def initial_weights() -> Weights:
    weights = {EMBEDDING: 0.05 * torch.randn(VOCABULARY, HIDDEN)}

    def add(prefix: str, shapes: dict[str, tuple[int, ...]]) -> None:
        for name, shape in shapes.items():
            value = torch.ones(shape) if len(shape) == 1 else torch.randn(shape) / shape[-1] ** 0.5
            weights[f"{prefix}{name}.weight"] = value

    width = HEADS * HEAD_DIM
    for prefix, kind in [*own_layers(), ("mtp.layers.0.", "full_attention")]:
        add(prefix, {"input_layernorm": (HIDDEN,), "post_attention_layernorm": (HIDDEN,)})
        add(prefix + "mlp.", {"gate_proj": (FFN, HIDDEN), "up_proj": (FFN, HIDDEN)})
        add(prefix + "mlp.", {"down_proj": (HIDDEN, FFN)})
        if kind == "full_attention":
            mixer = prefix + "self_attn."
            add(mixer, {"q_proj": (2 * width, HIDDEN), "o_proj": (HIDDEN, width)})
            add(mixer, {"k_proj": (width, HIDDEN), "v_proj": (width, HIDDEN)})
            add(mixer, {"q_norm": (HEAD_DIM,), "k_norm": (HEAD_DIM,)})
            continue
        mixer = prefix + "linear_attn."
        add(mixer, {"in_proj_qkv": (3 * width, HIDDEN), "in_proj_z": (width, HIDDEN)})
        add(mixer, {"in_proj_a": (HEADS, HIDDEN), "in_proj_b": (HEADS, HIDDEN)})
        add(mixer, {"conv1d": (3 * width, 1, TAPS), "norm": (HEAD_DIM,)})
        add(mixer, {"out_proj": (HIDDEN, width)})
        weights[mixer + "A_log"] = torch.linspace(-2, 1, HEADS)
        weights[mixer + "dt_bias"] = torch.full((HEADS,), -1.0)
    add("model.", {"norm": (HIDDEN,)})
    add("mtp.", {"pre_fc_norm_embedding": (HIDDEN,), "pre_fc_norm_hidden": (HIDDEN,)})
    add("mtp.", {"fc": (HIDDEN, 2 * HIDDEN), "norm": (HIDDEN,)})
    return {name: value.requires_grad_() for name, value in weights.items()}


def own_layers() -> list[tuple[str, str]]:
    return [(f"model.layers.{i}.", kind) for i, kind in enumerate(LAYERS)]


def is_ternary(name: str, value: Tensor) -> bool:
    return bool(name != EMBEDDING and value.dim() == 2 and len(value) > HEADS)


def ternary(matrix: Tensor) -> Tensor:
    """Codes of -1, 0 and 1, under an f16 scale for each row."""
    scale = (1.3 * matrix.abs().mean(1, keepdim=True)).half().float()
    return (matrix / scale).round().clamp(-1, 1) * scale + 0.0


class Model:
    """Rounds its matrices going forward, and passes gradients straight through."""

    def __init__(self, weights: Weights) -> None:
        self.weights = {
            name: value + (ternary(value) - value).detach() if is_ternary(name, value) else value
            for name, value in weights.items()
        }

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights[name + ".weight"])

    def norm(self, name: str, x: Tensor) -> Tensor:
        return x * (x.square().mean(-1, True) + EPSILON).rsqrt() * self.weights[name + ".weight"]

    def attention(self, prefix: str, x: Tensor) -> Tensor:
        queries, gates = heads_of(self.linear(prefix + "q_proj", x)).chunk(2, -1)
        queries = rope(self.norm(prefix + "q_norm", queries)) / HEAD_DIM**0.5
        keys = rope(self.norm(prefix + "k_norm", heads_of(self.linear(prefix + "k_proj", x))))
        shares = (queries @ keys.mT + future()).softmax(-1)
        mixed = shares @ heads_of(self.linear(prefix + "v_proj", x)) * gates.sigmoid()
        return self.linear(prefix + "o_proj", mixed.transpose(1, 2).flatten(2))

    def delta_net(self, prefix: str, x: Tensor) -> Tensor:
        """The recurrence over a whole sequence, as one triangular solve."""
        inputs = functional.pad(self.linear(prefix + "in_proj_qkv", x), (0, 0, TAPS - 1, 0))
        taps = self.weights[prefix + "conv1d.weight"][:, 0].T.contiguous()
        convolved = sum(inputs[:, i : i + LENGTH] * taps[i] for i in range(TAPS))
        queries, keys, values = map(heads_of, functional.silu(convolved).chunk(3, -1))
        queries, keys = (y * (y.square().sum(-1, True) + EPSILON).rsqrt() for y in (queries, keys))
        steps = self.linear(prefix + "in_proj_a", x) + self.weights[prefix + "dt_bias"]
        decay = heads_of(-self.weights[prefix + "A_log"].exp() * functional.softplus(steps))
        kept = (decay.cumsum(2) - decay.cumsum(2).mT).clamp(-30, 0).exp().tril()
        beta = heads_of(self.linear(prefix + "in_proj_b", x)).sigmoid()
        deltas = torch.linalg.solve_triangular(
            beta * keys @ keys.mT * kept, beta * values, upper=False, unitriangular=True
        )
        mixed = self.norm(prefix + "norm", (queries / HEAD_DIM**0.5 @ keys.mT * kept) @ deltas)
        gates = functional.silu(self.linear(prefix + "in_proj_z", x))
        return self.linear(prefix + "out_proj", mixed.transpose(1, 2).flatten(2) * gates)

    def layer(self, prefix: str, kind: str, x: Tensor) -> Tensor:
        y = self.norm(prefix + "input_layernorm", x)
        if kind == "full_attention":
            x = x + self.attention(prefix + "self_attn.", y)
        else:
            x = x + self.delta_net(prefix + "linear_attn.", y)
        y = self.norm(prefix + "post_attention_layernorm", x)
        gates = functional.silu(self.linear(prefix + "mlp.gate_proj", y))
        ups = self.linear(prefix + "mlp.up_proj", y)
        return x + self.linear(prefix + "mlp.down_proj", gates * ups)

    def losses(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The model's and the draft head's, on rows of LENGTH + 2 tokens."""
        embedded = functional.embedding(tokens, self.weights[EMBEDDING])

        def loss(states: Tensor, answers: Tensor) -> Tensor:
            logits = functional.linear(states, self.weights[EMBEDDING])
            return functional.cross_entropy(logits.flatten(0, 1), answers.flatten())

        x = embedded[:, :-2]
        for prefix, kind in own_layers():
            x = self.layer(prefix, kind, x)
        hidden = self.norm("model.norm", x)
        following = self.norm("mtp.pre_fc_norm_embedding", embedded[:, 1:-1])
        joined = torch.cat([following, self.norm("mtp.pre_fc_norm_hidden", hidden)], -1)
        x = self.layer("mtp.layers.0.", "full_attention", self.linear("mtp.fc", joined))
        return loss(hidden, tokens[:, 1:-1]), loss(self.norm("mtp.norm", x), tokens[:, 2:])


def heads_of(x: Tensor) -> Tensor:
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def future() -> Tensor:
    return torch.full((LENGTH, LENGTH), -torch.inf).triu(1)


def rope(x: Tensor) -> Tensor:
    angles = torch.arange(LENGTH)[:, None] * THETA ** (-torch.arange(0, ROTARY, 2) / ROTARY)
    low, high, rest = x.split([ROTARY // 2, ROTARY // 2, HEAD_DIM - ROTARY], -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([low * cos - high * sin, high * cos + low * sin, rest], -1)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Muon's Newton-Schulz iteration, which learns far more than Adam in a short run."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-9)
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x.T * (matrix.shape[0] / matrix.shape[1]) ** 0.5 if tall else x


def train(weights: Weights, tokens: Tensor, steps: int) -> None:
    momenta = {n: torch.zeros_like(w) for n, w in weights.items() if is_ternary(n, w)}
    adam = torch.optim.Adam([w for n, w in weights.items() if n not in momenta], betas=(0.9, 0.95))
    for step in range(steps):
        pace = min((step + 1) / 20, 1, 1.5 * (1 - step / steps))
        starts = torch.randint(len(tokens) - LENGTH - 2, (BATCH, 1))
        own, draft = Model(weights).losses(tokens[starts + torch.arange(LENGTH + 2)])
        (own + 0.5 * draft).backward()
        adam.param_groups[0]["lr"] = 0.012 * pace
        adam.step()
        with torch.no_grad():
            for name, momentum in momenta.items():
                momentum.mul_(0.9).add_(weights[name].grad)
                weights[name] -= 0.025 * pace * orthogonalised(momentum)
        for value in weights.values():
            value.grad = None
        if step % 50 == 0 or step == steps - 1:
            print(f"step {step}: loss {own:.3f}, the draft head's {draft:.3f}", flush=True)


def write_weights(path: Path, weights: Weights) -> None:
    header, data = {}, b""
    for name, trained in weights.items():
        value = trained.detach()
        if is_ternary(name, value):
            value = ternary(value)
        elif "norm" in name and "linear_attn" not in name:
            value = value - 1
        own = value.numpy().tobytes()
        offsets = [len(data), len(data) + len(own)]
        header[name] = {"dtype": "F32", "shape": list(value.shape), "data_offsets": offsets}
        data += own
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def tokenizer_json(ids: dict[str, int], merges: list[tuple[str, str]]) -> dict[str, Any]:
    hidden = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    shown = {byte: 256 + i for i, byte in enumerate(hidden)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    model = {
        "type": "BPE",
        "vocab": {piece.translate(shown): number for piece, number in ids.items()},
        "merges": [[piece.translate(shown) for piece in pair] for pair in merges],
    }
    return {"added_tokens": [], "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}


def config_json() -> dict[str, Any]:
    return {
        "model_type": "qwen3_5_text",
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "intermediate_size": FFN,
        "num_hidden_layers": len(LAYERS),
        "layer_types": LAYERS,
        "max_position_embeddings": 1024,
        "rms_norm_eps": EPSILON,
        "tie_word_embeddings": True,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "head_dim": HEAD_DIM,
        "rope_parameters": {"rope_theta": THETA, "partial_rotary_factor": ROTARY / HEAD_DIM},
        "linear_num_key_heads": HEADS,
        "linear_num_value_heads": HEADS,
        "linear_key_head_dim": HEAD_DIM,
        "linear_value_head_dim": HEAD_DIM,
        "linear_conv_kernel_dim": TAPS,
        "mtp_num_hidden_layers": 1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the demo model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=1200)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    text = read_text()
    merges, pieces = learn_tokens(text)
    ids: dict[str, int] = {}
    for piece in [*map(chr, range(256)), *map("".join, merges)]:
        ids.setdefault(piece, len(ids))
    tokens = torch.tensor([ids[piece] for word in WORD.findall(text) for piece in pieces[word]])
    weights = initial_weights()
    train(weights, tokens, arguments.steps)
    arguments.folder.mkdir(exist_ok=True)
    write_weights(arguments.folder / "model.safetensors", weights)
    (arguments.folder / "config.json").write_text(json.dumps(config_json()))
    (arguments.folder / "tokenizer.json").write_text(json.dumps(tokenizer_json(ids, merges)))


if __name__ == "__main__":
    main()
