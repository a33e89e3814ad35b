# SPDX-License-Identifier: Apache-2.0
"""Every form of a report says what was really tested."""

import datetime
import hashlib
import json
import shutil
import socket
from xml.etree import ElementTree

import jsonschema
import pytest
from conftest import ROOT
from releases import MODEL, WAIVER, Release, build_plugin, read_forms

COST = ["--target", "xdna-model", "--rounds", 2]


@pytest.fixture
def release(plangate, tmp_path):
    return Release(plangate, tmp_path)


def test_an_alias_hides_nothing_in_any_form(plangate, release):
    release.write(
        models=f"[{{model: {MODEL}, name: chat}}]",
        targets="[{target: xdna-model, name: board, thresholds: {budget: 0.02}}]",
        gates="[plan, forward]",
    )
    terminal = plangate.text(*release.gate)
    verdict = terminal.splitlines()[-1]
    assert "board = xdna-model (modelled, at a budget of 0.02)" in verdict
    assert "1 tested the target, 1 the pack and 0 plangate itself" in verdict
    report = json.loads((release.folder / "report.json").read_text())
    jsonschema.validate(report, json.loads((ROOT / "docs/schemas/report.schema.json").read_text()))
    facts = [str(MODEL), hashlib.sha256((MODEL / "model.q4nx").read_bytes()).hexdigest(), "i8/"]
    facts += [socket.gethostname(), plangate.text("--version").split()[1], report["date"]]
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(report["date"])
    assert age < datetime.timedelta(minutes=5)
    statement = json.dumps(plangate(*release.sign))
    texts = [terminal, *read_forms(release.folder), plangate.text(*release.verify)]
    for text in [*texts, statement, json.dumps(plangate(*release.verify))]:
        assert [fact for fact in [verdict, *facts] if fact not in text] == []
    cases = sum(gate["cases"] for gate in report["gates"])
    assert all(f"{cases} of " in text and "2% of a full run" in text for text in texts)


@pytest.mark.parametrize("as_worker", [False, True])
def test_a_targets_basis_is_shown_as_its_own_claim(plangate, tmp_path, as_worker):
    library = build_plugin(tmp_path / "sim.so", "cpu:avx2", ".basis = PG_MEASURED,", "")
    target = f"exec:{plangate.worker} {library}" if as_worker else library
    flags = ["--only", "plan", "--report", tmp_path / "r"]
    terminal = plangate.text("gate", MODEL, "--target", target, *flags)
    for text in [terminal, *read_forms(tmp_path / "r")]:
        assert "measured by its own claim" in text and f"{target}, a " in text
    assert json.loads((tmp_path / "r/report.json").read_text())["basis_source"] == "target"
    assert "own claim" not in plangate.text("gate", MODEL, *flags)


def test_a_target_that_never_answered_has_no_basis(plangate):
    text = plangate.text("gate", MODEL, "--target", "exec:false", "--only", "plan", status=1)
    assert "not opened" in text and "measured" not in text


@pytest.mark.parametrize("quant", ["", ":q8_0"])
def test_a_model_from_the_hub_is_named_with_its_commit(plangate, tmp_path, quant):
    repository, commit = tmp_path / "hub/models--org--tiny", "5a" * 20
    snapshot = repository / "snapshots" / commit
    for folder in (snapshot, repository / "refs", repository / "blobs"):
        folder.mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    plangate("pack", "fixture:tiny-dense", "--weights", "float", "-o", tmp_path / "pack")
    if quant:
        plangate("export", tmp_path / "pack", "-o", repository / "blobs/0123")
        (snapshot / "tiny-q8_0.gguf").symlink_to(repository / "blobs/0123")
    else:
        shutil.copytree(tmp_path / "pack", snapshot, dirs_exist_ok=True)
    plangate.env |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    model = f"org/tiny{quant}" if quant else snapshot
    assert f"revision     {commit}" in plangate.text("gate", model, "--only", "plan")


def test_a_waiver_shows_all_its_figures(plangate, release):
    bounds = "{mean_kld: 0, p99_kld: 0, top1_agreement: 0, perplexity_ratio: 2}"
    rest = f"thresholds: {{budget: 0.05, math: {bounds}}}\n"
    rest += WAIVER.format("math", "known", "2999-01-01")
    release.write(rest, "['fixture:tiny-dense']", gates="[math]")
    terminal = plangate.text(*release.gate)
    (gate,) = json.loads((release.folder / "report.json").read_text())["gates"]
    assert (gate["status"], gate["waiver"]["reason"]) == ("fail", "known")
    (waived,) = plangate(*release.sign)["predicate"]["waived"]
    assert (waived["figures"], waived["failures"]) == (gate["figures"], gate["failures"])
    facts = [failure["message"] for failure in gate["failures"]]
    facts += [f"packed.p99_kld = {gate['figures']['packed']['p99_kld']}"[:24]]
    for text in [terminal, *read_forms(release.folder), plangate.text(*release.verify)]:
        assert all(fact in text for fact in facts)


def test_cost_with_no_baseline_is_recorded_and_not_passed(plangate, release):
    flags = ["gate", MODEL, *COST, "--report", release.folder, "--only"]
    text = plangate.text(*flags, "cost")
    assert text.startswith("cost        recorded") and "PASS" not in text
    assert plangate.refused(*release.sign) == "gate-not-passed"
    assert "passed 1 of 2 gates" in plangate.text(*flags, "plan,cost")
    assert all("recorded" in form for form in read_forms(release.folder))
    assert len(ElementTree.parse(release.folder / "junit.xml").findall(".//skipped")) == 1
    gates = plangate(*release.sign)["predicate"]["gates"]
    assert [gate["status"] for gate in gates] == ["pass", "recorded"]
    assert "1 required gates passed, 1 only recorded" in plangate.text(*release.verify)


def test_cost_with_no_baseline_satisfies_no_policy(plangate, release):
    lists = {"targets": "[xdna-model]", "gates": "[plan, cost]"}
    assert release("thresholds: {budget: 0.05}", status=1, **lists)["verdict"] == "fail"
    assert len(ElementTree.parse(release.folder / "junit.xml").findall(".//failure")) == 1
    assert plangate.refused(*release.sign) == "gate-not-passed"
    release.write(
        "thresholds: {budget: 0.05}\n" + WAIVER.format("cost", "x", "2999-01-01"), **lists
    )
    predicate = plangate(*release.sign, "--policy", release.policy)["predicate"]
    assert predicate["waived"][0]["status"] == "recorded"


@pytest.mark.parametrize(("count", "exact"), [(0, False), (1, True), (None, True)])
def test_bit_exact_needs_a_case_on_the_target(plangate, tmp_path, count, exact):
    flags = ["--only", "forward", "--budget", 0.02, "--report", tmp_path / "r"]
    report = plangate("gate", MODEL, *flags)
    report["gates"][0].pop("target_cases", None)
    report["gates"][0] |= {} if count is None else {"target_cases": count}
    (tmp_path / "r/report.json").write_text(json.dumps(report))
    merge = ["merge", tmp_path / "r", "-o", tmp_path / "again"]
    assert plangate(*merge)["bit_exact"] == exact
    assert ("no case was checked on the target" in read_forms(tmp_path / "again")[0]) != exact
