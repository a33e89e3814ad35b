# SPDX-License-Identifier: Apache-2.0
"""The Python package's models and gates."""

import numpy as np
import plangate as package
import pytest
from conftest import ROOT

DEMO = ROOT / "fixtures/demo"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_a_model_gives_what_the_program_gives(plangate):
    model = package.Model(DEMO)
    ids = model.tokenize("And it came to pass")
    np.testing.assert_array_equal(model.logits(ids), plangate.logits(DEMO, ids))
    ran = plangate("run", DEMO, "--prompt", "And it came to pass", "-n", 12, "--temperature", 0)
    assert model.generate("And it came to pass", 12) == ran["text"]


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: package.Model(ROOT / "no/such/model"), "file-missing"),
        (lambda: package.Model(DEMO).logits([1 << 30]), "token-out-of-range"),
        (lambda: package.Model(DEMO).logits([-1]), "token-out-of-range"),
        (lambda: package.gate(DEMO, only=["nothing"]), "gate-unknown"),
        (lambda: package.load_case(ROOT / "README.md"), "case-invalid"),
    ],
)
def test_bad_input_is_refused_by_name(call, name):
    with pytest.raises(package.Refusal) as refused:
        call()
    assert refused.value.name == name


def test_a_gate_run_is_a_report():
    report = package.gate(DEMO, only=["plan", "forward"], budget=0.2)
    assert report.passed, report
    assert report.json["bit_exact"]


def test_a_gate_s_case_loads():
    case = package.load_case(next((ROOT / "fixtures/cases").glob("*gemv*.safetensors")))
    assert case.arrays["launches.0.codes"].dtype == np.int8
