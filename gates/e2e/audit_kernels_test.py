# SPDX-License-Identifier: Apache-2.0
"""The audit passes honest kernels, and fails faulty ones."""

import os
import signal
import time

import audit_kernels as kernels
import numpy as np
import plangate as package
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("op", "kernel"), kernels.HONEST)
def test_an_honest_kernel_passes(op, kernel, dtype):
    report = package.audit(op, kernel, dtype, budget=0.3, timeout=200)
    assert report.passed, report
    assert not report.json["bit_exact"]
    assert all(gate["cases"] > 0 for gate in report.json["gates"])


@pytest.mark.parametrize("fault", kernels.FAULTS, ids=lambda fault: f"{fault[0]} in {fault[2]}")
def test_a_fault_is_caught(fault):
    _, op, dtype, make, words = fault
    report = package.audit(op, make(), dtype, timeout=200)
    assert not report.passed
    assert words in str(report)


def clears_its_input(x):
    out = kernels.softmax(x)
    x[...] = 0
    return out


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (lambda x: 1 // 0, "target-failed"),
        (lambda x: os.kill(os.getpid(), signal.SIGKILL), "worker-crashed"),
        (lambda x: time.sleep(60), "worker-timeout"),
        (lambda x: kernels.softmax(x).ravel(), "tensor-shape"),
        (lambda x: kernels.softmax(x).astype(np.float64), "tensor-type-unknown"),
        (lambda x: None, "tensor-type-unknown"),
        (clears_its_input, "target-overrun"),
    ],
)
def test_a_kernel_that_breaks_down_fails_by_name(kernel, name):
    report = package.audit(
        "softmax", kernel, timeout=1 if name == "worker-timeout" else 60, budget=0.02
    )
    assert not report.passed
    assert report.failures[0]["refusal"] == name


def test_what_is_not_supported_is_listed_and_is_no_pass():
    def even_rows_only(x):
        if len(x) % 2:
            raise NotImplementedError("an odd number of rows")
        return kernels.softmax(x)

    def nothing(x):
        raise NotImplementedError

    assert "an odd number of rows" in str(package.audit("softmax", even_rows_only, budget=0.1))
    assert not package.audit("softmax", nothing, budget=0.1).passed


def test_the_probe_holds_a_kernel_to_what_was_declared():
    def rounds_x(x, w):
        fractions, exponents = np.frexp(x)
        return kernels.matmul(np.ldexp(np.rint(fractions * 2048) / 2048, exponents), w)

    report = package.audit("matmul", rounds_x, budget=0.1)
    assert (report.passed, report.figures["probe"]["x_bits"]) == (False, 11)
    assert package.audit("matmul", rounds_x, inputs="tf32", budget=0.1).passed


def test_stability_fails_only_when_it_is_required():
    def by_rows(x, w):
        return (kernels.pairwise if len(x) > 4 else kernels.split_k)(x, w)

    report = package.audit("matmul", by_rows, budget=0.1)
    assert (report.passed, report.figures["stability"]["batch"]) == (True, "varies")
    assert not package.audit("matmul", by_rows, budget=0.1, require_stable=["batch"]).passed


def test_a_named_model_adds_its_shapes():
    def wrong_for_the_model(x, w):
        return kernels.matmul(x, w) * (w.shape != shape)

    plan = package._program.run("plan", "fixture:tiny", [])
    shape = tuple(next(t["shape"] for t in plan["tensors"] if "down_proj" in t["name"]))
    report = package.audit("matmul", wrong_for_the_model, model="fixture:tiny")
    assert report.failures[0]["place"].startswith("the model's shapes")


def test_a_saved_case_replays_until_the_fault_is_mended():
    report = package.audit("rms_norm", lambda x, w, _: kernels.rms_norm(x, w, 0), budget=0.1)
    case = package.load_case(report.failures[0]["replay"])
    np.testing.assert_allclose(kernels.rms_norm(*case.arguments), case.arrays["expected"], 1e-5)
    assert not case.replay(lambda x, w, _: kernels.rms_norm(x, w, 0)).passed
    assert case.replay(kernels.rms_norm).passed


@pytest.mark.parametrize(
    "arguments", [("conv", kernels.matmul), ("softmax", kernels.softmax, "int8"), ("matmul", 3)]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(package.Refusal) as refused:
        package.audit(*arguments)
    assert refused.value.name == "usage"
