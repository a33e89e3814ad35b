# SPDX-License-Identifier: Apache-2.0
"""The audit's commands: through files, through a worker, and in a release."""

import json
import shutil
import sys

import audit_kernels as kernels
import jsonschema
import numpy as np
import pytest
from conftest import ROOT
from releases import Release, read_forms

SAMPLES = ROOT / "fixtures/audits"


def worker(function):
    return f"exec:{sys.executable} -m plangate.worker audit_kernels:{function}"


def answer(folder, kernel, save=lambda case, out: np.save(case / "out.npy", out)):
    index = json.loads((folder / "audit.json").read_text())
    for case in index["cases"]:
        inputs = [
            np.load(folder / case["folder"] / f"{each['name']}.npy") for each in case["inputs"]
        ]
        scalars = [case[name] for name in ("epsilon", "theta") if name in case]
        save(folder / case["folder"], kernel(*inputs, *scalars))
    return index


@pytest.fixture
def cases(plangate, tmp_path):
    plangate("audit", "write", "--op", "matmul", "--budget", 0.02, "-o", tmp_path / "cases")
    return tmp_path / "cases"


@pytest.mark.parametrize(
    "save",
    [
        lambda case, out: np.save(case / "out.npy", out),
        lambda case, out: np.save(case / "out.npy", np.asfortranarray(out)),
        lambda case, out: np.save(case / "out.npy", out.astype(">f4")),
        lambda case, out: out.tofile(case / "out.bin"),
    ],
)
def test_answers_in_files_are_judged(plangate, cases, save):
    answer(cases, kernels.matmul, save)
    assert plangate("audit", "judge", cases)["verdict"] == "pass"
    answer(cases, kernels.spoils_last_tile, save)
    assert "is missing" in plangate.text("audit", "judge", cases, status=1)


def test_a_folder_that_is_not_whole_does_not_pass(plangate, cases):
    assert plangate.refused("audit", "judge", cases) == "file-missing"
    assert plangate.refused("audit", "write", "--op", "matmul", "-o", cases) == "output-exists"
    last = cases / answer(cases, kernels.matmul)["cases"][-1]["folder"]
    (last / "out.npy").write_bytes((last / "out.npy").read_bytes()[:-4])
    plangate("audit", "judge", cases, status=1)
    (last / "out.npy").unlink()
    assert "has 0 answers" in plangate.text("audit", "judge", cases, status=1)
    np.save(cases / "0000/x.npy", 2 * np.load(cases / "0000/x.npy") + 1)
    assert plangate.refused("audit", "judge", cases) == "case-invalid"


def test_the_stored_samples_still_open(plangate, tmp_path):
    folder = shutil.copytree(SAMPLES / "v1-folder", tmp_path / "folder")
    answer(folder, kernels.rms_norm)
    assert plangate("audit", "judge", folder)["verdict"] == "pass"
    case = SAMPLES / "v1-case.safetensors"
    plangate("replay", case, "--target", worker("swaps_fields"), status=1)
    plangate("replay", case, "--target", worker("matmul"))
    assert plangate.refused("replay", case) == "usage"


def test_a_failed_audit_is_a_report_in_every_form(plangate, tmp_path):
    flags = ["--ops", "matmul", "--budget", 0.05, "--report", tmp_path / "report"]
    report = plangate("audit", worker("spoils_last_tile"), *flags, status=1)
    jsonschema.validate(report, json.loads((ROOT / "docs/schemas/report.schema.json").read_text()))
    for form in read_forms(tmp_path / "report"):
        assert report["gates"][1]["failures"][0]["place"] in form


def audits(function):
    entry = f"{{kernels: '{worker(function)}', name: mine, ops: [matmul], budget: 0.05}}"
    return f"audits: [{entry}]\n"


def test_a_policy_takes_audits_beside_gates(plangate, tmp_path):
    release = Release(plangate, tmp_path)
    report = release(audits("matmul"), gates="[plan, forward]")
    assert [gate["name"] for gate in report["gates"]][-4:] == [
        "probe",
        "exact",
        "accuracy",
        "stability",
    ]
    assert not report["bit_exact"]
    plangate(*release.sign)
    plangate(*release.verify)


def test_a_failed_audit_is_signed_off_only_under_a_waiver(plangate, tmp_path):
    release = Release(plangate, tmp_path)
    policy = "version: 1\n" + audits("overruns")
    release.policy.write_text(policy)
    failed = [g["name"] for g in plangate(*release.gate, status=1)["gates"] if g["failures"]]
    plangate(*release.sign, status=2)
    waivers = [
        f"{{gate: {name}, target: mine, reason: known, expires: 2999-01-01}}" for name in failed
    ]
    release.policy.write_text(f"{policy}waivers: [{', '.join(waivers)}]\n")
    plangate(*release.sign, "--policy", release.policy)
    plangate(*release.verify)


def test_shards_of_an_audit_merge(plangate, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\n" + audits("matmul"))
    for i in (1, 2):
        plangate("gate", "--policy", policy, "--shard", f"{i}/2", "--report", tmp_path / str(i))
    merged = plangate("merge", tmp_path / "1", tmp_path / "2", "-o", tmp_path / "whole")
    assert (merged["verdict"], len(merged["gates"])) == ("pass", 4)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["abacus"], "target-unknown"),
        (["ggml:/no/such/folder"], "file-missing"),
        ([f"ggml:{ROOT / 'docs'}"], "target-unavailable"),
        (["exec:echo hello", "--ops", "matmul"], "worker-protocol"),
        (["ggml", "--types", "q9_9"], "usage"),
        (["write", "--op", "matmul"], "usage"),
    ],
)
def test_kernels_that_cannot_be_audited_are_refused(plangate, arguments, name):
    assert plangate.refused("audit", *arguments) == name
