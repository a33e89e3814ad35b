# SPDX-License-Identifier: Apache-2.0
"""An export has only what llama.cpp reads, or is refused."""

import itertools
import json

import numpy as np
import pytest
from formats import write_safetensors

IDS = list(range(3, 43))
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def shapes_of(config):
    family, head = config["model_type"], config["head_dim"]
    shapes = {"embed_tokens.weight": [config["vocab_size"], 64], "norm.weight": [64]}
    for layer in range(2):
        own = {f"{n}_layernorm.weight": [64] for n in ["input", "post_attention"]}
        sizes = {"q": [2 * head, 64], "k": [head, 64], "v": [head, 64], "o": [64, 2 * head]}
        for name, shape in sizes.items():
            own[f"self_attn.{name}_proj.weight"] = shape
            if config.get("attention_bias") or (family == "qwen2" and name != "o"):
                own[f"self_attn.{name}_proj.bias"] = shape[:1]
        if family.startswith("qwen3"):
            own |= {f"self_attn.{n}_norm.weight": [head] for n in "qk"}
        networks = ["mlp"]
        if family == "qwen3_moe" and layer not in config.get("mlp_only_layers", []):
            own["mlp.gate.weight"] = [3, 64]
            networks = [f"mlp.experts.{expert}" for expert in range(3)]
        for network, name in itertools.product(networks, ["gate", "up", "down"]):
            own[f"{network}.{name}_proj.weight"] = [64, 32] if name == "down" else [32, 64]
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in own.items()}
    return shapes


def write_model(folder, family, change=lambda tensors: None, **settings):
    config = {"model_type": family, "vocab_size": 320, "hidden_size": 64, "intermediate_size": 32}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    config |= {"head_dim": 32, "tie_word_embeddings": True, "max_position_embeddings": 2048}
    config |= {"eos_token_id": 2, "rope_theta": 10000.0} | settings
    rng = np.random.default_rng(0)
    tensors = {
        f"model.{name}": rng.standard_normal(shape, "f4") / 5 + np.float32("norm" in name)
        for name, shape in shapes_of(config).items()
    }
    change(tensors)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    write_safetensors(folder / "model.safetensors", tensors)
    return folder


REFUSED = [
    ("qwen3_moe", EXPERTS | {"norm_topk_prob": False}, "norm_topk_prob"),
    ("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "mlp_only_layers": [1]}, "mlp_only_layers"),
    ("qwen2", {"rope_scaling": YARN | {"beta_fast": 8}}, "beta_fast 8"),
    ("qwen3", {"rope_scaling": YARN | {"truncate": False}}, "truncate"),
    ("qwen3", {"rope_scaling": LLAMA3}, "llama3"),
    ("qwen3", {"attention_bias": True}, "attention_bias"),
    ("qwen2", {"head_dim": 16}, "head_dim"),
]
# Each with whether it needs rope_freqs.weight.
EXPORTED = [
    ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}, False),
    ("qwen2", {"rope_scaling": YARN}, False),
    ("qwen2", {"rope_scaling": YARN | {"beta_fast": 31.9, "attention_factor": 1.5}}, False),
    ("qwen3", {"rope_scaling": {"rope_type": "linear", "factor": 1.1}, "rope_theta": 999.9}, False),
    ("llama", {"rope_scaling": YARN | {"beta_fast": 8, "beta_slow": 2}}, True),
    ("llama", {"rope_scaling": YARN | {"truncate": False}}, True),
    ("llama", {"rope_scaling": LLAMA3}, True),
    ("llama", {"attention_bias": True, "head_dim": 16}, False),
]


@pytest.mark.parametrize(("family", "settings", "named"), REFUSED)
def test_refuses_what_llama_cpp_lacks(plangate, tmp_path, family, settings, named):
    model = write_model(tmp_path / "model", family, **settings)
    refused = plangate("export", model, "-o", tmp_path / "m.gguf", status=2)["refused"]
    assert refused["name"] == "feature-unsupported"
    assert "llama.cpp" in refused["detail"] and named in refused["detail"]
    assert not (tmp_path / "m.gguf").exists()


@pytest.mark.parametrize(("family", "settings", "divisors"), EXPORTED)
def test_what_llama_cpp_reads_gives_the_logits(plangate, tmp_path, family, settings, divisors):
    model, gguf = write_model(tmp_path / "model", family, **settings), tmp_path / "m.gguf"
    plangate("export", model, "--weights", "float", "-o", gguf)
    assert b"yarn_beta" not in gguf.read_bytes()
    assert (b"rope_freqs" in gguf.read_bytes()) == divisors
    ours, theirs = (
        plangate.logits(m, IDS, "--weights", "float", "--kv", "f32") for m in (model, gguf)
    )
    assert abs(ours - theirs).max() < 2e-4


def test_rows_near_zero_keep_their_matrix_in_blocks(plangate, tmp_path):
    def fade(tensors):
        tensors["model.layers.0.mlp.up_proj.weight"][:12] *= np.logspace(-1, -12, 12)[:, None]

    def export(name, *flags):
        types = plangate("export", model, "--weights", "i8", *flags, "-o", tmp_path / name)["types"]
        plangate(
            "inspect", tmp_path / name, "--tensor", "blk.0.ffn_up.weight", "--to", tmp_path / "f"
        )
        return types, np.fromfile(tmp_path / "f", "f4")

    model = write_model(tmp_path / "model", "llama", fade)
    types, rounded = export("rounded.gguf")
    exact_types, exact = export("exact.gguf", "--exact")
    assert (types, exact_types) == ({"q8_0": 15, "f32": 5}, {"q8_0": 14, "f32": 6})
    assert 0 < abs(rounded - exact).max() <= 2**-18
    assert (rounded == exact)[12 * 64 :].all()


# "abc" comes from its second merge, since "bc" is made before "ab".
MERGES = ["ab c", "b c", "▁ a", "a b", "c c", "a bc", "▁ abc", "▁ ▁", "cc a", "▁a b", "▁a bc"]
PREPEND = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
FIRST_ONLY = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


def with_pieces(folder, merges=MERGES, extra=(), byte_count=256, strip=False, **steps):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{b:02X}>" for b in range(byte_count)), *"▁abc"]
    pieces += [*sorted({merge.replace(" ", "") for merge in merges}), *extra]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges, "unk_token": "<unk>"}
    flags = {"special": True, "normalized": False, "single_word": False, "lstrip": False}
    tokenizer = {
        "model": model | {"byte_fallback": True},
        "added_tokens": [
            {"id": i, "content": pieces[i], "rstrip": strip} | flags for i in range(3)
        ],
        "normalizer": {"type": "Sequence", "normalizers": PREPEND},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | steps))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return folder


TEXT = "".join(map("".join, itertools.product("abc ", repeat=4))) + "</s>abc é <s> a"


def test_merges_become_scores_that_tokenize_alike(plangate, tmp_path):
    model, gguf = with_pieces(write_model(tmp_path / "model", "llama")), tmp_path / "m.gguf"
    plangate("export", model, "-o", gguf)
    assert b"tokenizer.ggml.scores" in gguf.read_bytes()
    ours, theirs = (plangate("tokenize", m, "--prompt", TEXT)["ids"] for m in (model, gguf))
    assert ours == theirs


@pytest.mark.parametrize(
    ("tokenizer", "named"),
    [
        ({"extra": ["ca"]}, 'the token "ca"'),
        ({"byte_count": 128}, "byte tokens"),
        ({"strip": True}, '"a <unk> a"'),
        ({"normalizer": None, "pre_tokenizer": FIRST_ONLY}, '" a"'),
    ],
)
def test_a_tokenizer_that_would_differ_needs_a_flag(plangate, tmp_path, tokenizer, named):
    model = with_pieces(write_model(tmp_path / "model", "llama"), **tokenizer)
    export = ["export", model, "-o", tmp_path / "m.gguf"]
    assert named in plangate(*export, status=2)["refused"]["detail"]
    plangate(*export, "--tokenizer", "nearest")
    ours, theirs = (
        plangate("tokenize", m, "--prompt", "abc ab")["ids"] for m in (model, export[-1])
    )
    assert ours == theirs


def test_a_tokenizer_that_would_not_load_can_only_be_left_out(plangate, tmp_path):
    model = with_pieces(write_model(tmp_path / "model", "llama", vocab_size=64))
    export = ["export", model, "-o", tmp_path / "m.gguf", "--tokenizer"]
    assert "the model has 64" in plangate(*export, "nearest", status=2)["refused"]["detail"]
    plangate(*export, "none")
    assert plangate.refused("tokenize", tmp_path / "m.gguf", "--prompt", "a") == "tokenizer-missing"


def test_refuses_more_stop_tokens_than_gguf_holds(plangate, tmp_path):
    model = with_pieces(write_model(tmp_path / "model", "llama", eos_token_id=[0, 1, 2, 3]))
    refused = plangate("export", model, "-o", tmp_path / "m.gguf", status=2)["refused"]
    assert "4 stop tokens" in refused["detail"]
