# SPDX-License-Identifier: Apache-2.0
"""Tokenizers' settings, stop tokens and a model's sampling defaults."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import PROGRAM, ROOT

FLOAT = ["--weights", "float", "--kv", "f32"]
PROMPT = [83, 256, 265, 468, 261]
RUN = ["--ids", ",".join(map(str, PROMPT)), "-n", 12, *FLOAT]
BPE = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}


@pytest.fixture
def model(golden, tmp_path):
    """Gives a copy of a golden model with this generation_config.json."""

    def with_settings(**settings):
        folder = tmp_path / "model"
        shutil.copytree(golden / "models/qwen2", folder, copy_function=shutil.copyfile)
        folder.chmod(0o755)
        (folder / "generation_config.json").write_text(json.dumps(settings))
        return folder

    return with_settings


def test_the_shared_cases_hold(golden):
    stops = ["settings/eos-", "settings/gguf-im-end", "settings/plain-stop"]
    script, cases = golden.parent / "tools/run_cases.py", golden.parent / "cases"
    command = [sys.executable, script, cases, PROGRAM, "--only", "tokenizers/", *stops]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("tokenizer", "settings", "name", "words"),
    [
        ({"normalizer": {"type": "Lowercase"}}, {}, "feature-unsupported", "Lowercase"),
        ({"decoder": {"type": "WordPiece"}}, {}, "feature-unsupported", "WordPiece"),
        ({"model": BPE | {"dropout": 0.1}}, {}, "feature-unsupported", "dropout"),
        ({"model": BPE | {"merges": ["a c"]}}, {}, "tokenizer-invalid", "merge 0"),
        ({"model": BPE | {"vocab": {"a": 0, "b": 0}}}, {}, "tokenizer-invalid", "vocab.b"),
        ({}, {"tokenizer_class": "T5Tokenizer"}, "feature-unsupported", "tokenizer_class"),
        ({}, {"fast_tokenizer_files": ["x.json"]}, "feature-unsupported", "fast_tokenizer_files"),
        ({}, {"bos_token": 3}, "tokenizer-invalid", "bos_token"),
    ],
)
def test_what_is_not_honoured_is_refused(plangate, tmp_path, tokenizer, settings, name, words):
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": BPE} | tokenizer))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    refusal = plangate("tokenize", tmp_path, "--prompt", "ab", status=2)["refused"]
    assert refusal["name"] == name
    assert words in refusal["detail"]


def test_defaults_are_reported_and_applied_only_on_request(plangate, model, golden, tmp_path):
    defaults = {"do_sample": True, "temperature": 1.5, "top_p": 0.9, "repetition_penalty": 1.3}
    plangate("pack", model(**defaults, num_beams=1, use_cache=True), "-o", tmp_path / "p", *FLOAT)
    run = ["run", tmp_path / "p", *RUN[:4], "--kv", "f32", "--ignore-eos"]
    plain = plangate(*run)
    assert plain["model_sampling"] == {"defaults": defaults, "applied": False}
    assert plain["ids"] == plangate("run", golden / "models/qwen2", *RUN, "--ignore-eos")["ids"]
    flags = ["--top-k", 50, "--top-p", 0.9, "--repetition-penalty", 1.3]
    sampled = plangate(*run, "--model-sampling")["ids"]
    assert sampled == plangate(*run, *flags, "--temperature", 1.5)["ids"] != plain["ids"]
    cooler = plangate(*run, "--model-sampling", "--temp", 0.2)["ids"]
    assert cooler == plangate(*run, *flags, "--temperature", 0.2)["ids"] != sampled


def test_a_default_that_cannot_be_applied_is_refused_only_on_request(plangate, model):
    folder = model(no_repeat_ngram_size=3)
    assert plangate("run", folder, *RUN)["model_sampling"]["defaults"] == {
        "no_repeat_ngram_size": 3
    }
    refusal = plangate("run", folder, *RUN, "--model-sampling", status=2)["refused"]
    assert "no_repeat_ngram_size" in refusal["detail"]


def test_the_stored_sample_of_sampling_defaults_is_applied(plangate, tmp_path):
    pack = shutil.copytree(ROOT / "fixtures/demo", tmp_path / "pack")
    shutil.copy(ROOT / "fixtures/packs/v1-sampling.json", pack / "sampling.json")
    run = ["run", pack, "--prompt", "And it came", "-n", 16]
    flags = ["--temperature", 0.7, "--top-k", 20, "--top-p", 0.8, "--repetition-penalty", 1.1]
    assert plangate(*run, "--model-sampling")["ids"] == plangate(*run, *flags)["ids"]


@pytest.mark.parametrize("draft", ["none", "ngram"])
def test_the_penalty_lowers_every_token_seen(plangate, draft):
    demo = ROOT / "fixtures/demo"
    run = ["run", demo, "--prompt", "And the LORD said, and the LORD", "-n", 24, "--ignore-eos"]
    result = plangate(*run, "--repetition-penalty", 1.5, "--draft", draft)
    assert result["ids"] != plangate(*run)["ids"]
    ids = result["prompt_ids"] + result["ids"]
    logits = plangate.logits(demo, ids)
    for position in range(len(result["prompt_ids"]), len(ids)):
        row, seen = logits[position - 1], ids[:position]
        row[seen] = np.where(row[seen] < 0, row[seen] * 1.5, row[seen] / 1.5)
        assert row.argmax() == ids[position]
