# SPDX-License-Identifier: Apache-2.0
import json

import pytest

GATE = ["gate", "fixture:tiny", "--only", "cost"]
MODEL = ["--target", "xdna-model"]


def test_the_published_costs_come_out_of_the_ledger_and_the_fit(plangate):
    flags = [*MODEL, "--device", "published", "--only", "cost"]
    figures = plangate("gate", "fixture:zr1-1.5b", *flags)["gates"][0]["figures"]
    assert (figures["basis"], figures["layer_launches_per_token"]) == ("modelled", 112)
    for role in figures["roles"]:
        assert role["fixed_seconds"]["value"] == pytest.approx(3.65e-3, rel=1e-3)
        assert role["per_row_seconds"]["value"] == pytest.approx(0.285e-3, rel=1e-3)
    assert figures["waiting_seconds_per_token"]["value"] == pytest.approx(0.92, abs=0.01)
    assert figures["slowdown_on_prefill_kernels"] == pytest.approx(4.9, abs=0.05)
    assert list(figures["gain_from_one_submission"].values()) == pytest.approx([1.8] * 2, abs=0.05)


def edited(source, destination, change):
    baseline = json.loads(source.read_text())
    change(baseline)
    destination.write_text(json.dumps(baseline))
    return ["--baseline", destination]


def test_a_stored_baseline_holds_counts_exactly_and_times_to_the_threshold(plangate, tmp_path):
    stored = plangate.root / "fixtures/baselines/v1-cost.json"

    def verdict(change, *flags, status):
        baseline = edited(stored, tmp_path / "b.json", change)
        return plangate(*GATE, *MODEL, *baseline, *flags, status=status)["verdict"]

    def timed(**values):
        return lambda baseline: [
            time.update({key: time[key] + value for key, value in values.items()})
            for time in baseline["times"].values()
        ]

    assert verdict(timed(log_mean=-0.01), status=0) == "pass"
    assert verdict(timed(log_mean=-0.03), status=1) == "fail"
    assert verdict(timed(log_mean=-0.03), "--threshold", 5, status=0) == "pass"
    assert verdict(timed(log_mean=-0.03, variance=0.01), status=1) == "inconclusive"
    fewer = lambda baseline: next(iter(baseline["counts"].values())).update(submissions=1)  # noqa: E731
    assert verdict(fewer, "--counts-only", status=1) == "fail"


@pytest.mark.parametrize("part", ["machine", "model", "kernel_set"])
def test_a_baseline_of_something_else_is_refused_for_timing(plangate, tmp_path, part):
    plangate(*GATE, "--rounds", 4, "--save-baseline", tmp_path / "a.json")
    other = edited(
        tmp_path / "a.json", tmp_path / "b.json", lambda b: b["identity"].update({part: "x"})
    )
    assert plangate.refused(*GATE, "--rounds", 4, *other) == "baseline-mismatch"
    plangate(*GATE, "--rounds", 4, *other, "--counts-only")
