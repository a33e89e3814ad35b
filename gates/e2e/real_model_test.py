# SPDX-License-Identifier: Apache-2.0
"""The main job, on a trained model. Skipped where it cannot be downloaded."""

import json

import numpy as np
import pytest
from conftest import MODEL


def test_the_float_path_matches_transformers(real, tmp_path):
    expected = json.loads((real.root / "fixtures/smollm2-transformers.json").read_text())
    options = ["--weights", "float", "--kv", "f32", "--logits", tmp_path / "l", "-n", 32]
    assert real("run", MODEL, "--prompt", expected["prompt"], *options)["ids"] == expected["greedy"]
    last = np.fromfile(tmp_path / "l", "f4").reshape(-1, 49152)[-1]
    assert last[expected["top_ids"]] == pytest.approx(expected["top_logits"], abs=2e-4)


def test_it_writes_english_and_passes_the_gates(real):
    assert real("run", MODEL, "--prompt", "The capital of France is", "-n", 1)["text"] == " Paris"
    assert real("gate", MODEL, "--budget", 0.2)["bit_exact"]


def test_it_is_close_to_the_float_oracle(real):
    assert real("gate", MODEL, "--only", "math", "--budget", 0.25)["verdict"] == "pass"


def test_int8_perplexity_is_within_one_percent_of_float(real):
    text = real.root.parent / "shared/golden/text/wikitext-2-test-head.txt"
    if not text.exists():
        pytest.skip("../shared/golden is absent")
    int8, exact = (
        real("perplexity", MODEL, "--weights", weights, "--text", text, "--chunks", 6)["perplexity"]
        for weights in ["i8", "float"]
    )
    assert int8 == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("target", ["hexagon", "xdna-model"])
def test_its_logits_on_an_npu_are_the_cpus(real, target):
    if target == "hexagon" and not (real.build / "kernels/hexagon").exists():
        pytest.skip("this build has no Hexagon kernels")
    ids = [504, 3575]
    assert (
        real.logits(MODEL, ids, "--target", target).tobytes() == real.logits(MODEL, ids).tobytes()
    )
