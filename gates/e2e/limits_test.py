# SPDX-License-Identifier: Apache-2.0
"""Files at and past their limits, and text as editors save it."""

import json
import os
import resource
import struct
import subprocess

import pytest
from conftest import ROOT
from formats import Gguf

DEMO = ROOT / "fixtures/demo"
GRAPHS = ROOT / "fixtures/graphs"
MOST_CONTEXT = 1 << 24


def test_a_byte_order_mark_is_not_text(plangate, tmp_path):
    def results(encoding):
        file = tmp_path / "text"
        file.write_text("In the beginning was the word. " * 8, encoding)
        return [
            plangate("tokenize", DEMO, "-f", file),
            plangate("run", DEMO, "-f", file, "-n", 1),
            plangate("perplexity", DEMO, "--text", file, "-c", 16),
            plangate("gate", DEMO, "--only", "kv", "--text", file)["gates"][0]["figures"],
        ]

    assert results("utf-8-sig") == results("utf-8")


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_text_in_another_encoding_is_refused_with_its_file(plangate, tmp_path, encoding):
    (tmp_path / "menu.txt").write_text("café au lait", encoding)
    refused = plangate("tokenize", DEMO, "-f", tmp_path / "menu.txt", status=2)["refused"]
    assert refused["name"] == "text-not-utf8"
    assert "menu.txt" in refused["detail"]


@pytest.mark.parametrize(
    "text",
    ["models:\n" + "- a\n" * 1_500_000, "[" + "a," * 3_000_000 + "]", "- a\n" * 100_000],
    ids=["block", "flow", "nodes"],
)
def test_a_long_yaml_list_is_refused_in_little_time_and_memory(plangate, tmp_path, text):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (3, 3))

    (tmp_path / "long.yaml").write_text(text)
    command = plangate.command("gate", "--policy", tmp_path / "long.yaml", "--json")
    done = subprocess.run(command, env=plangate.env, preexec_fn=limit, capture_output=True)
    assert done.returncode == 2
    assert json.loads(done.stdout)["refused"]["name"] == "policy-invalid"
    assert b"YAML's limit" in done.stderr


@pytest.mark.parametrize(("depth", "refused"), [(64, False), (65, True)])
def test_yaml_nests_to_its_limit(plangate, tmp_path, depth, refused):
    (tmp_path / "deep.yaml").write_text("[" * depth + "]" * depth)
    detail = plangate("gate", "--policy", tmp_path / "deep.yaml", status=2)["refused"]["detail"]
    assert ("too deep" in detail) == refused


def test_a_file_past_a_limit_is_called_too_large(plangate, tmp_path):
    def sparse(name, start, size):
        (tmp_path / name).write_bytes(start)
        os.truncate(tmp_path / name, size)
        return tmp_path / name

    header = sparse("m.safetensors", struct.pack("<Q", 100_000_001) + b"{", 100_000_009)
    assert plangate.refused("inspect", header) == "file-too-large"
    onnx = sparse("m.onnx", (GRAPHS / "small.onnx").read_bytes(), 1 << 31)
    assert plangate.refused("plan", onnx) == "file-too-large"


@pytest.fixture
def gguf(plangate, tmp_path):
    plangate("export", "fixture:tiny-dense", "--weights", "float", "-o", tmp_path / "m.gguf")
    return tmp_path / "m.gguf"


def test_a_gguf_context_is_held_to_its_limit(plangate, gguf):
    def with_context(context):
        key, data = b"qwen2.context_length", bytearray(gguf.read_bytes())
        struct.pack_into("<I", data, data.index(key) + len(key) + 4, context)
        gguf.write_bytes(data)
        return gguf

    assert plangate("plan", with_context(MOST_CONTEXT))["model"]["context"] == MOST_CONTEXT
    assert plangate.refused("plan", with_context(MOST_CONTEXT + 1)) == "config-invalid"


@pytest.mark.parametrize(
    ("context", "name"), [(MOST_CONTEXT, "file-missing"), (MOST_CONTEXT + 1, "config-invalid")]
)
def test_a_folders_context_is_held_to_its_limit(plangate, tmp_path, context, name):
    sizes = {"vocab_size": 8, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = {"model_type": "llama", "num_attention_heads": 1, "max_position_embeddings": context}
    (tmp_path / "config.json").write_text(json.dumps(config | sizes))
    assert plangate.refused("plan", tmp_path) == name


@pytest.mark.parametrize(("depth", "status"), [(8, 0), (9, 2)])
def test_gguf_arrays_nest_to_their_limit(plangate, tmp_path, depth, status):
    value = 1
    for _ in range(depth):
        value = [value]
    kind, encoded = Gguf.encode(value)
    key = Gguf.encode("deep")[1] + struct.pack("<I", kind) + encoded
    (tmp_path / "m.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + key + bytes(32))
    assert ("refused" in plangate("inspect", tmp_path / "m.gguf", status=status)) == (status == 2)
