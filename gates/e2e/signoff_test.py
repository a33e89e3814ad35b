# SPDX-License-Identifier: Apache-2.0
"""Late waivers, required policies, second signers, and what earlier versions signed."""

import hashlib
import json
import shutil
import subprocess

import jsonschema
import pytest
from conftest import ROOT
from releases import MODEL, WAIVER, Release, files_in, read_forms

STORED = ROOT / "fixtures/releases"
MATH_WAIVER = WAIVER.format("math", "no source", "2999-01-01")


@pytest.fixture
def release(plangate, tmp_path):
    return Release(plangate, tmp_path)


@pytest.fixture
def second(plangate, release, tmp_path):
    """The command with which another key signs."""
    plangate("keygen", "-o", tmp_path / "theirs")
    return ["signoff", release.folder, "--key", tmp_path / "theirs.key"]


def test_a_waiver_needs_no_rerun(plangate, release):
    before = release(status=1, gates="[plan, math]")
    waive = ["waive", release.folder, "--policy", release.policy]
    files = files_in(release.folder)
    release.write(MATH_WAIVER, gates="[math]")
    assert plangate.refused(*waive) == "policy-invalid" and files_in(release.folder) == files
    release.write("# Signed late.\n" + MATH_WAIVER, gates="[plan,math]")
    after = plangate(*waive)
    assert after["verdict"] == "pass_with_waivers" and after["runs"] == before["runs"]
    assert after["policy"]["run_under"] == before["policy"]["sha256"]
    assert all("no source" in form for form in read_forms(release.folder))
    assert plangate(*waive) == after
    plangate(*release.sign)
    assert plangate(*release.verify, "--policy", release.policy)["verified"]
    assert plangate.refused(*waive) == "output-exists"


def test_verify_requires_the_policy_that_it_is_given(plangate, release, second):
    release()
    plangate(*release.sign)
    checked = plangate(*release.verify, "--policy", release.policy)["checked"]
    assert checked[0]["path"] == str(release.policy)
    release.write(gates="[plan, launches, forward]")
    assert plangate.refused(*release.verify, "--policy", release.policy) == "signoff-altered"
    assert plangate.refused(*second, "--policy", release.policy) == "signoff-altered"
    shutil.rmtree(release.folder)
    plangate("gate", MODEL, "--only", "plan", "--report", release.folder)
    plangate(*release.sign)
    refused = plangate(*release.verify, "--policy", release.policy, status=2)["refused"]
    assert "under no policy" in refused["detail"]


def test_a_second_signer_is_added(plangate, release, second, tmp_path):
    release()
    plangate(*release.sign)
    first = files_in(release.folder)
    plangate(*second, "--trust", tmp_path / "ours.pub")
    both = files_in(release.folder)
    (added,) = (release.folder / name for name in both.keys() - first.keys())
    assert first.items() < both.items()
    theirs = ["verify", release.folder, "--trust", tmp_path / "theirs.pub"]
    for verify, trusted in [(release.verify, [True, False]), (theirs, [False, True])]:
        assert [signer["trusted"] for signer in plangate(*verify)["signers"]] == trusted
    minisign = ["minisign", "-Vm", release.folder / "signoff.json", "-x", added, "-p", theirs[-1]]
    subprocess.run(minisign, check=True, capture_output=True)
    plangate(*release.sign)
    plangate(*second)
    assert files_in(release.folder) == both
    # Damage shows even in the signature of a key that is not trusted.
    for file, verify in [
        (added, release.verify),
        (release.folder / "signoff.json.minisig", theirs),
    ]:
        good = file.read_bytes()
        for i in range(0, len(good), 11):
            file.write_bytes(good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :])
            assert file.name in plangate(*verify, status=2)["refused"]["detail"]
        file.write_bytes(good)


def test_a_folder_that_fails_its_signoff_is_not_signed_again(plangate, release, second):
    release()
    plangate(*release.sign)
    good = files_in(release.folder)
    old, new = (hashlib.sha256(text).hexdigest().encode() for text in (good["summary.md"], b"x"))
    for changes in [
        {"summary.md": b"x"},
        {"summary.md": b"x", "signoff.json": good["signoff.json"].replace(old, new)},
        {"extra": b""},
        {"signoff.json": None},
        {"signoff.json.minisig": None},
    ]:
        shutil.rmtree(release.folder)
        release.folder.mkdir()
        bad = {name: text for name, text in (good | changes).items() if text is not None}
        for name, text in bad.items():
            (release.folder / name).write_bytes(text)
        assert plangate.refused(*release.sign) == plangate.refused(*second) == "signoff-altered"
        assert files_in(release.folder) == bad


def test_what_killed_commands_left_is_not_signed(plangate, release):
    release()
    clean = files_in(release.folder).keys()
    for name in (".unfinished/rewriting", ".unfinished/0f.json", ".previous/report.json"):
        (release.folder / name).parent.mkdir(exist_ok=True)
        (release.folder / name).write_text("half")
    for name in (".report.html.partial-4242-0-1f", ".signoff.pending", "signoff.json.minisig"):
        (release.folder / name).write_text("half")
    assert plangate.refused(*release.sign) == "report-invalid"
    (release.folder / ".unfinished/rewriting").unlink()
    plangate(*release.sign)
    assert files_in(release.folder).keys() - clean == {"signoff.json", "signoff.json.minisig"}
    assert plangate(*release.verify)["verified"]


@pytest.mark.parametrize("name", ["v1", "v1-merged", "v1-two-signers"])
def test_stored_signoffs_verify_and_say_what_was_tested(plangate, name):
    flags = ["--trust", STORED / f"{name}.pub", "--policy", STORED / name / "policy.yaml"]
    text = plangate.text("verify", STORED / name, *flags, "--model", MODEL)
    assert text.startswith("VERIFIED") and "xdna-model (modelled" in text
    schema = json.loads((ROOT / "docs/schemas/report.schema.json").read_text())
    jsonschema.validate(json.loads((STORED / name / "report.json").read_text()), schema)


def test_a_stored_signoff_takes_a_second_signer(plangate, release):
    shutil.copytree(STORED / "v1-merged", release.folder)
    statement = release.folder / "signoff.json"
    good = statement.read_text()
    statement.write_text(good.replace('"budget": 0.02', '"budget": 1'))
    assert plangate.refused(*release.sign) == "signoff-altered"
    statement.write_text(good)
    plangate(*release.sign)
    assert plangate(*release.verify)["verified"]
    assert plangate("verify", release.folder, "--trust", STORED / "v1-merged.pub")["verified"]


def test_stored_shards_still_merge_and_take_a_waiver(plangate, release):
    merged = plangate("merge", *sorted((STORED / "v1-shards").iterdir()), "-o", release.folder)
    assert merged["verdict"] == "pass" and merged["bit_exact"]
    release.policy.write_text((release.folder / "policy.yaml").read_text() + MATH_WAIVER)
    plangate(*release.sign, "--policy", release.policy)
    assert plangate(*release.verify, "--policy", release.policy, "--model", MODEL)["verified"]
