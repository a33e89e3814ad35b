# SPDX-License-Identifier: Apache-2.0
"""Policies, reports and sign-offs, as a release manager uses them."""

import hashlib
import json
import re
import shutil
import subprocess
import time
from xml.etree import ElementTree

import jsonschema
import pytest
from conftest import ROOT
from releases import MODEL, WAIVER, Release

ATTACK = '<img src=x onerror="document.title=1">|*a* [b](c) ]]>&\x1b'


@pytest.fixture
def release(plangate, tmp_path):
    return Release(plangate, tmp_path)


def test_a_signoff_binds_every_file_and_minisign_agrees(plangate, release, tmp_path):
    report = release(targets="[cpu, xdna-model]")
    schema = json.loads((ROOT / "docs/schemas/report.schema.json").read_text())
    jsonschema.validate(report, schema)
    statement = plangate(*release.sign)
    names = {"junit.xml", "policy.yaml", "report.html", "report.json", "summary.md"}
    digests = {file["name"]: file["digest"]["sha256"] for file in statement["subject"]}
    container = hashlib.sha256((MODEL / "model.q4nx").read_bytes()).hexdigest()
    assert digests.pop(f"model:{MODEL}") == container and set(digests) == names
    assert statement["predicate"]["subjects"][0]["hashes"]["container"] == container
    assert plangate(*release.verify, "--model", MODEL)["verified"]
    minisign = ["minisign", "-Vm", release.folder / "signoff.json", "-p", tmp_path / "ours.pub"]
    subprocess.run(minisign, check=True, capture_output=True)
    assert release(status=2)["refused"]["name"] == "output-exists"


def test_any_changed_byte_is_named(plangate, release):
    release()
    plangate(*release.sign)
    for file in sorted(release.folder.iterdir()):
        good = file.read_bytes()
        places = range(0, len(good), 7) if file.suffix == ".minisig" else [0, len(good) // 2]
        changed = [good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in places]
        for bad in [*changed, good + b"\n", good[:-1]]:
            file.write_bytes(bad)
            assert file.name in plangate(*release.verify, status=2)["refused"]["detail"]
        file.unlink()
        assert file.name in plangate(*release.verify, status=2)["refused"]["detail"]
        file.write_bytes(good)
    (release.folder / "extra").write_text("")
    assert "extra" in plangate(*release.verify, status=2)["refused"]["detail"]


def test_verify_knows_the_model_that_was_gated(plangate, release, tmp_path):
    flags = ["--kv", "f32", "--only", "plan", "--report", release.folder]
    plangate("gate", MODEL, *flags)
    predicate = plangate(*release.sign)["predicate"]
    assert predicate["policy"] is None
    assert {"forward", "math"} <= {row["gate"] for row in predicate["not_covered"]}
    copy = shutil.copytree(MODEL, tmp_path / "copy")
    assert plangate(*release.verify, "--model", copy)["verified"]
    for name in ("plan.json", "config.json", "model.q4nx"):
        good = (copy / name).read_bytes()
        (copy / name).write_bytes(good[:-1] + b" ")
        assert name in plangate(*release.verify, "--model", copy, status=2)["refused"]["detail"]
        (copy / name).write_bytes(good)


@pytest.mark.parametrize(
    ("settings", "gate", "status"),
    [
        ({"targets": "[{target: 'exec:false', timeout: 1}]", "gates": "[forward]"}, "forward", 1),
        ({"targets": "[./absent.so]", "gates": "[launches]"}, "launches", 1),
        ({"gates": "[plan, math]"}, "math", 1),
        (
            {"targets": "[{target: cpu, thresholds: {tolerance_bits: 24}}]", "gates": "[forward]"},
            "forward",
            0,
        ),
    ],
)
def test_only_a_waiver_in_date_lets_a_gate_through(plangate, release, settings, gate, status):
    for waiver in (
        "",
        WAIVER.format(gate, "late", "2020-02-29"),
        WAIVER.format("kv", "x", "2999-01-01"),
    ):
        report = release(waiver, status=status, **settings)
        assert report["verdict"] == ("fail" if status else "pass_within_tolerance")
        assert not report["bit_exact"]
        assert plangate.refused(*release.sign) == "gate-not-passed"
    report = release(WAIVER.format(gate, "no board", "2999-01-01"), **settings)
    assert report["verdict"] == "pass_with_waivers" and not report["bit_exact"]
    assert plangate(*release.sign)["predicate"]["waived"][0]["waiver"]["reason"] == "no board"


@pytest.mark.parametrize(
    ("rest", "named"),
    [
        ("waivers: [{gate: kv, reason: slow}]", "expires"),
        (WAIVER.format("kv", "slow", "2027-02-30"), "2027-02-30"),
        (WAIVER.format("kv", "slow", "01/02/2027"), "01/02/2027"),
        (WAIVER.format("kw", "slow", "2027-02-03"), "kw"),
        ("waivers: [{gate: kv, reason: a, expires: 2027-02-03, target: npu}]", "npu"),
        ("waivers: [{gate: kv, reason: a, expires: 2027-02-03, target: []}]", "target"),
        ("treshold: 1", "treshold"),
    ],
)
def test_a_bad_policy_is_refused_with_its_line(release, rest, named):
    refused = release(rest, status=2)["refused"]
    assert refused["name"] == "policy-invalid"
    assert "policy.yaml:5:" in refused["detail"] and named in refused["detail"]


def test_a_large_seed_is_kept_whole_or_refused(plangate, release):
    assert release(f"seed: {2**53 + 1}", gates="[plan]")["seed"] == str(2**53 + 1)
    for seed in (2**63, f"{2**53 + 1}.0"):
        assert release(f"seed: {seed}", 2)["refused"]["name"] == "policy-invalid"
    for seed in (2**53 + 1, 2**64 - 1):
        assert plangate("gate", MODEL, "--only", "plan", "--seed", seed)["seed"] == str(seed)


def test_a_killed_run_resumes(plangate, release, tmp_path):
    release(gates="[plan]")
    policy = "version: 1\nmodels: ['fixture:tiny']\ntargets: [cpu]\ngates: [plan, forward]"
    (tmp_path / "policy.yaml").write_text(policy)
    flags = ["gate", "--policy", tmp_path / "policy.yaml", "--report", release.folder]
    with subprocess.Popen(plangate.command(*flags), env=plangate.env) as run:
        while not list(release.folder.glob(".unfinished/[0-9a-f]*.json")) and run.poll() is None:
            time.sleep(0.001)
        run.kill()
    assert plangate.refused(*release.sign) == "report-invalid"
    assert [gate.get("resumed") for gate in plangate(*flags)["gates"]] == [True, None]
    assert [gate.get("resumed") for gate in plangate(*flags)["gates"]] == [None, None]
    assert plangate.refused(*flags, "--only", "plan") == "usage"


def test_text_stays_text_in_every_format(release, tmp_path):
    name = json.dumps(ATTACK)
    waiver = WAIVER.format("math", name, "2999-01-01")
    release(waiver, models=f"[{{model: {MODEL}, name: {name}}}]", gates="[plan, math]")
    shown = ATTACK.replace("\x1b", "\ufffd")
    cases = ElementTree.parse(release.folder / "junit.xml").findall(".//testcase")
    assert [case.get("classname") for case in cases] == [shown + " on cpu"] * 2
    assert shown in cases[1].find("skipped").get("message")
    assert not re.search(r"(?<!\\)(<|\[|\*a)", (release.folder / "summary.md").read_text())
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
    browser += [f"--user-data-dir={tmp_path}/browser", "--dump-dom"]
    page = (release.folder / "report.html").as_uri()
    dom = subprocess.run([*browser, page], check=True, capture_output=True, text=True).stdout
    assert "<img" not in dom and "<title>Gate report</title>" in dom
    assert '<td>&lt;img src=x onerror="document.title=1"&gt;' in dom
    assert '<span class="pass">pass</span>' in dom and '<span class="waived">waived</span>' in dom


def test_the_page_has_fits_speed_and_error_by_layer(plangate, release, tmp_path):
    flags = ["--target", "xdna-model", "--only", "cost", "--save-baseline", tmp_path / "cost.json"]
    plangate("gate", "fixture:tiny-dense", *flags)
    bounds = "{mean_kld: 0, p99_kld: 1, top1_agreement: 0, perplexity_ratio: 2}"
    rest = f"thresholds: {{math: {bounds}}}\n"
    rest += "baselines: [{model: 'fixture:tiny-dense', target: xdna-model, cost: cost.json}]"
    release(rest, 1, "['fixture:tiny-dense']", "[xdna-model]", "[math]")
    page = (release.folder / "report.html").read_text()
    assert all(words in page for words in ("<svg", "fixed ms (95%)", "against the baseline"))


def test_the_stored_signoff_still_verifies(plangate):
    folder = ROOT / "fixtures/releases"
    flags = ["--trust", folder / "v1.pub", "--model", MODEL]
    assert plangate("verify", folder / "v1", *flags)["verified"]
    assert plangate("gate", "--policy", folder / "v1/policy.yaml", "--list")["jobs"]
