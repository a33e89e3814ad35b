# SPDX-License-Identifier: Apache-2.0
"""`diff`, and a report that shows its changes since an earlier one."""

import copy
import html
import json
import re
import sys

import jsonschema
import numpy as np
import pytest
from conftest import ROOT, Plangate
from releases import MODEL, WAIVER, Release, read_forms

FIXTURES = ROOT / "fixtures"
SCHEMA = json.loads((ROOT / "docs/schemas/diff.schema.json").read_text())
POLICY = """version: 1
models: [{{model: "fixture:tiny-dense", name: chat, weights: {}}}]
targets: [{{target: cpu, thresholds: {{budget: {}}}}}, {{target: {}, name: board}}]
gates: [plan, forward, launches]
thresholds: {{budget: 0.05}}
"""


def changes(diff):
    return {(c["what"], c["subject"]): (c["effect"], c["before"], c["after"]) for c in diff}


@pytest.fixture
def compare(plangate, tmp_path):
    """Compares two documents, and checks that the exit status agrees with the changes."""

    def run(before, after, *flags, worse):
        files = [tmp_path / "a.json", tmp_path / "b.json"]
        for file, document in zip(files, (before, after), strict=True):
            file.write_text(json.dumps(document))
        diff = plangate("diff", *files, *flags, status=int(worse))
        jsonschema.validate(diff, SCHEMA)
        assert diff["worse"] == worse
        return diff

    return run


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """One real report of a policy, with figures of every kind, for tests to edit."""
    folder = tmp_path_factory.mktemp("report")
    text = POLICY.format("i8", 0.05, "xdna-model").replace("launches", "launches, cost")
    (folder / "policy.yaml").write_text(text + WAIVER.format("cost", "no baseline", "2998-01-01"))
    return Plangate(folder / "cache")("gate", "--policy", folder / "policy.yaml")


def job(report, gate, subject=0):
    return next(g for g in report["gates"] if (g["name"], g["subject"]) == (gate, subject))


def test_weights_a_budget_and_the_target_behind_an_alias_are_all_named(plangate, tmp_path):
    for name, rules in {"old": ("i8", 0.1, "cpu"), "new": ("i4", 0.02, "xdna-model")}.items():
        (tmp_path / "policy.yaml").write_text(POLICY.format(*rules))
        plangate("gate", "--policy", tmp_path / "policy.yaml", "--report", tmp_path / name)
    old, new = tmp_path / "old", tmp_path / "new"
    diff = plangate("diff", old, new, status=1)
    jsonschema.validate(diff, SCHEMA)
    found = changes(diff["changes"])
    cpu = json.loads((old / "report.json").read_text())["subjects"][1]["opened"]["name"]
    assert found["weights", "chat"] == ("changed", "i8/128 bf16", "i4/32 bf16")
    assert found["budget", "chat on cpu"] == ("worse", "0.1", "0.02")
    assert found["target", "board"] == ("worse", cpu, "xdna-model")
    assert found["basis", "board"] == ("worse", "measured", "modelled")
    assert ("budget", "chat on board") not in found and ("target", "cpu") not in found
    effects = [change["effect"] for change in diff["changes"]]
    assert effects == sorted(effects, key=["worse", "changed", "better"].index)
    for style in ("text", "md", "html"):
        text = plangate.text("diff", old, new, "-o", style, status=1)
        places = [text.index(words) for words in ("xdna-model", "0.02", "Changed", "i4/32")]
        assert places == sorted(places)
    back = changes(plangate("diff", new, old)["changes"])
    assert back["budget", "chat on cpu"][0] == back["basis", "board"][0] == "better"


def test_a_run_that_is_repeated_has_no_change(plangate, tmp_path):
    flags = ["gate", "fixture:tiny-mtp", "--budget", 0.02, "--kv", "int8", "--only"]
    flags.append("plan,codec,kernels,forward,invariance,launches,batch,draft,kv")
    for name in "ab":
        plangate(*flags, "--report", tmp_path / name)
    assert plangate.text("diff", tmp_path / "a", tmp_path / "b").startswith("NO CHANGE")


def test_a_graphs_reports_compare(plangate, compare):
    flags = ["gate", FIXTURES / "graphs/v1", "--only", "plan,forward,launches", "--budget", 0.1]
    cpu, npu = plangate(*flags), plangate(*flags, "--target", "xdna-model")
    assert compare(cpu, cpu, worse=False)["changes"] == []
    assert changes(compare(cpu, npu, worse=True)["changes"])["basis", "xdna-model"][0] == "worse"


def drop_gate(report):
    report["subjects"][0]["required"].remove("forward")
    report["gates"].remove(job(report, "forward"))


def drop_target(report):
    del report["subjects"][1]
    report["gates"] = [gate for gate in report["gates"] if gate["subject"] == 0]


def fall_back(report):
    for route in job(report, "plan", 1)["figures"]["routes"]:
        route["executor"] = "host"


def slow_down(report):
    figures = job(report, "cost", 1)["figures"]
    figures["tokens_per_second"] /= 2
    for key in ("low", "value", "high"):
        figures["waiting_seconds_per_token"][key] *= 2


WEAKENINGS = {
    "verdict": lambda r: r.update(verdict="fail"),
    "outcome": lambda r: job(r, "forward").update(outcome="skipped"),
    "cases on the target": lambda r: job(r, "forward").update(target_cases=0),
    "waiver": lambda r: r["policy"]["waivers"][0].update(expires="2999-01-01"),
    "tolerance_bits": lambda r: r["subjects"][0].update(tolerance_bits=11),
    "cost_percent": lambda r: r["subjects"][0]["thresholds"].update(cost_percent=50),
    "counts_only": lambda r: r["subjects"][0]["thresholds"].update(counts_only=True),
    "signing": lambda r: r["subjects"][0]["opened"]["code"].update(signing="unsigned"),
    "basis": lambda r: r["subjects"][0]["opened"].update(basis_source="target"),
    "kld": lambda r: job(r, "forward")["figures"].update(kld=0.01),
    "submissions_per_token": lambda r: job(r, "launches")["figures"].update(
        submissions_per_token=99
    ),
    "outcome ": drop_gate,
    "gates": drop_target,
    "executor of": fall_back,
    "tokens_per_second": slow_down,
}


@pytest.mark.parametrize("what", WEAKENINGS)
def test_each_weakening_is_worse_and_its_undoing_is_not(compare, report, what):
    weaker = copy.deepcopy(report)
    WEAKENINGS[what](weaker)
    found = compare(report, weaker, worse=True)["changes"]
    assert any(c["effect"] == "worse" and c["what"].startswith(what.strip()) for c in found)
    compare(weaker, report, worse=False)


def test_a_failure_that_is_now_skipped_is_no_better(compare, report):
    failed, skipped = copy.deepcopy(report), copy.deepcopy(report)
    job(failed, "forward")["outcome"], job(skipped, "forward")["outcome"] = "fail", "skipped"
    (change,) = compare(failed, skipped, worse=False)["changes"]
    assert change["effect"] == "changed"


def test_another_instruction_set_is_the_same_target(compare, report):
    other = copy.deepcopy(report)
    other["subjects"][0]["opened"]["name"] = "cpu:other"
    assert [c["effect"] for c in compare(report, other, worse=False)["changes"]] == ["changed"]
    other["subjects"][0]["opened"]["name"] = "opencl"
    compare(report, other, worse=True)


def test_quality_and_its_bounds(plangate, compare):
    flags = ["gate", "fixture:tiny-dense", "--only", "math", "--budget", 0.05, "--weights"]
    fine, coarse = plangate(*flags, "i8"), plangate(*flags, "i4")
    found = {c["what"]: c["effect"] for c in compare(fine, coarse, worse=True)["changes"]}
    for what in ("packed.mean_kld", "bound on mean_kld", "bound on top1_agreement"):
        assert found[what] == "worse"
    near = copy.deepcopy(fine)
    near["gates"][0]["figures"]["packed"]["mean_kld"] *= 1.03
    assert compare(fine, near, worse=False)["changes"]
    compare(fine, near, "--threshold", 1, worse=True)


def test_an_audits_declaration_and_findings(plangate, compare):
    kernel = f"exec:{sys.executable} -m plangate.worker audit_kernels:matmul"
    audit = plangate("audit", kernel, "--ops", "matmul", "--budget", 0.02)
    weaker = copy.deepcopy(audit)
    weaker["subjects"][0]["audit"]["sums"] = "float16"
    job(weaker, "probe")["figures"]["x_bits"] -= 1
    job(audit, "stability")["figures"]["runs"] = "stable"
    job(weaker, "stability")["figures"]["runs"] = "varies"
    found = {c["what"]: c["effect"] for c in compare(audit, weaker, worse=True)["changes"]}
    assert found == dict.fromkeys(["declared sums", "x_bits", "runs"], "worse")


def test_a_released_report_compares_with_a_new_run_of_its_policy(plangate, tmp_path):
    old = FIXTURES / "releases/v1-merged"
    plangate("gate", "--policy", old / "policy.yaml", "--report", tmp_path / "new", "--since", old)
    diff = plangate("diff", old, tmp_path / "new")
    assert {"plangate"} <= {c["what"] for c in diff["changes"] if c["topic"] == "run"}
    assert not [c for c in diff["changes"] if c["topic"] in ("outcome", "bound")]


def test_the_stored_diff_is_still_what_is_printed(plangate, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    stored = json.loads((FIXTURES / "diffs/v1-reports.json").read_text())
    jsonschema.validate(stored, SCHEMA)
    now = plangate("diff", stored["before"], stored["after"], status=1)
    assert {key: now[key] for key in stored} == stored


def test_a_report_shows_its_changes_and_a_later_waiver_too(plangate, tmp_path):
    release = Release(plangate, tmp_path)
    release()
    release.write("thresholds: {budget: 0.5}\n", gates="[plan, launches, math]")
    report = plangate(*release.gate, "--since", release.folder, status=1)
    jsonschema.validate(report, json.loads((ROOT / "docs/schemas/report.schema.json").read_text()))
    for form in read_forms(release.folder)[:2]:
        assert "What changed" in form and "WORSE from" in form and "until 2999" not in form
    release.policy.write_text(release.policy.read_text() + WAIVER.format("math", "x", "2999-01-01"))
    plangate("waive", release.folder, "--policy", release.policy)
    for form in read_forms(release.folder)[:2]:
        assert "until 2999-01-01 (x)" in form
    plangate(*release.sign)
    assert plangate(*release.verify)["verified"]
    # Reports do not pile up inside each other.
    again = plangate(
        "gate", MODEL, "--only", "plan", "--report", tmp_path / "next", "--since", release.folder
    )
    assert "since" not in again["since"]["report"]


def test_merged_shards_show_their_changes(plangate, tmp_path):
    shards, old = sorted((FIXTURES / "releases/v1-shards").iterdir()), FIXTURES / "releases/v1"
    plangate("merge", *shards, "-o", tmp_path / "all", "--since", old)
    assert "pass_with_waivers" in (tmp_path / "all/report.html").read_text()


def test_a_bad_since_is_refused_before_the_run(plangate, tmp_path):
    gate, old = ["gate", MODEL, "--only", "plan,codec"], FIXTURES / "releases/v1"
    plangate(*gate, "--report", tmp_path / "r")
    assert plangate.refused(*gate, "--since", old) == "usage"
    gate += ["--report", tmp_path / "r", "--since"]
    assert plangate.refused(*gate, old, "--shard", "1/2") == "usage"
    assert plangate.refused(*gate, FIXTURES / "benchmarks/v1-one-model.json") == "report-invalid"
    assert plangate.refused(*gate, tmp_path) == "file-missing"
    assert (tmp_path / "r/report.json").exists()


def test_what_cannot_be_compared_is_refused(plangate, tmp_path):
    old = FIXTURES / "releases/v1"
    (tmp_path / "stopped/.unfinished").mkdir(parents=True)
    for other, name in {
        FIXTURES / "benchmarks/v1-one-model.json": "usage",
        FIXTURES / "baselines/v1-cost.json": "report-invalid",
        tmp_path / "stopped": "report-invalid",
        tmp_path / "absent": "file-missing",
        old / "summary.md": "json-invalid",
    }.items():
        assert plangate.refused("diff", old, other) == plangate.refused("diff", other, old) == name


def test_text_stays_text_in_a_diff(plangate, compare, report, tmp_path):
    attack, changed = "<b>|[x](y)\nFORGED\x1b", copy.deepcopy(report)
    changed["policy"]["waivers"][0]["reason"] = attack
    changed["subjects"][0]["model"] = attack
    compare(report, changed, worse=True)
    files = [tmp_path / "a.json", tmp_path / "b.json"]
    text, markdown, page = (
        plangate.text("diff", *files, "-o", style, status=1) for style in ("text", "md", "html")
    )
    assert "FORGED" in text and not re.search("^FORGED|\x1b", text + markdown, re.MULTILINE)
    assert "FORGED" in markdown and not re.search(r"(?<!\\)[<\[|]", markdown)
    assert "<b>" not in page and "<b>" in html.unescape(page)


def timed(*samples, name="v1-two-models"):
    """A stored result whose first rows have these samples, and whose others are steady."""
    result = json.loads((FIXTURES / f"benchmarks/{name}.json").read_text())
    for index, row in enumerate(result["rows"]):
        row["samples"] = list(samples[index]) if index < len(samples) else [100, 100, 100]
        row["tokens_per_second"] = float(np.median(row["samples"]))
    return result


@pytest.mark.parametrize("name", ["v1-one-model", "v1-two-models"])
def test_speeds_are_ratios_with_intervals_and_the_slower_come_first(compare, name):
    steady = np.array([99, 100, 101.0])
    before = timed(steady, steady, steady, steady, name=name)
    after = timed(steady * 2, [60, 80, 110], steady * 0.5, steady * 0.99, name=name)
    rows = compare(before, after, worse=True)["rows"]
    assert [row["effect"] for row in rows[:4]] == ["worse", "changed", "better", "same"]
    assert rows[0]["test"] == before["rows"][2]["test"]
    # Equal spreads leave Welch's interval four degrees of freedom, for which t is 2.7764.
    reach = 2.7764 * np.std(np.log(steady), ddof=1) * np.sqrt(2 / 3)
    interval = [rows[0][key] for key in ("ratio_low", "ratio", "ratio_high")]
    assert interval == pytest.approx(0.5 * np.exp([-reach, 0, reach]), rel=1e-5)
    compare(before, after, "--threshold", 60, worse=False)


def test_one_round_is_judged_by_its_ratio_alone(compare):
    row = compare(timed([100]), timed([50]), worse=True)["rows"][0]
    assert (row["ratio"], row["ratio_low"], row["ratio_high"]) == (0.5, None, None)


def test_rows_pair_by_their_labels_and_a_lost_one_is_worse(compare):
    before = timed([10, 10], [20, 20], [40, 40], [80, 80], [160, 160])
    after = before | {"rows": before["rows"][::-1]}
    assert {row["ratio"] for row in compare(before, after, worse=False)["rows"]} == {1}
    after["rows"].pop()
    assert compare(before, after, worse=True)["changes"][0]["after"] == "not timed"
    compare(after, before, worse=False)
    wrong = copy.deepcopy(before)
    wrong["rows"][0] |= {"verified": False, "problem": "wrong bits", "samples": []}
    assert compare(before, wrong, worse=True)["changes"][0]["after"] == "no figure: wrong bits"


def test_a_released_result_compares_with_a_new_one(plangate, compare):
    before = timed(name="v1-one-model")
    after = plangate("bench", "fixture:tiny", "-p", "4,16", "-n", 8, "-d", "0,32", "-t", 1, "-r", 2)
    diff = compare(before, after, "--threshold", 100, worse=False)
    assert len(diff["rows"]) == 6
    assert changes(diff["changes"])["cache", ""] == ("changed", "not recorded", "f16")
