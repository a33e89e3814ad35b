# SPDX-License-Identifier: Apache-2.0
"""Gates in a user's ctest, and the workflow that `new-target` writes."""

import json
import os
import re
import shutil
import subprocess
import textwrap

import pytest
from conftest import PROGRAM
from releases import MODEL

WORKFLOW = ".github/workflows/gates.yml"


@pytest.fixture
def run(plangate, tmp_path):
    """Runs a command as on a machine where plangate is on the PATH."""
    env = plangate.env | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    env["GITHUB_STEP_SUMMARY"] = str(tmp_path / "summary")

    def command(*words, cwd=tmp_path, status=0):
        done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return command


@pytest.fixture
def configure(run, tmp_path):
    def project(call, status=0):
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.16)\nproject(user NONE)\nenable_testing()\n"
            f"find_package(plangate REQUIRED)\nplangate_add_gates({call})\n"
        )
        return run("cmake", "-S", ".", "-B", "build", status=status)

    return project


def test_ctest_runs_a_policy_and_writes_its_report(run, configure, tmp_path):
    policy = f"version: 1\nmodels: [{MODEL}]\ntargets: [cpu]\ngates: [plan, launches]\n"
    (tmp_path / "my rules.yaml").write_text(policy)
    configure('release POLICY "my rules.yaml" LABELS nightly DEVICE board0 OPTIONS --threads 1')
    ctest = ["ctest", "--test-dir", "build", "-L", "nightly", "--no-tests=error"]
    run(*ctest)
    report = tmp_path / "build/release-report/report.json"
    assert json.loads(report.read_text())["subjects"][0]["required"] == ["plan", "launches"]
    # This pack has no source, so its math gate cannot pass.
    (tmp_path / "my rules.yaml").write_text(policy.replace("launches", "math"))
    run(*ctest, status=8)
    assert json.loads(report.read_text())["verdict"] == "fail"


def test_ctest_writes_one_report_of_a_models_gates(run, configure, tmp_path):
    configure(f"chat MODEL {MODEL} TARGET xdna-model GATES plan launches REPORT out")
    run("ctest", "--test-dir", "build", "-L", "launches", "--no-tests=error")
    report = json.loads((tmp_path / "build/out/report.json").read_text())
    assert (report["target"], len(report["gates"])) == ("xdna-model", 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("a POLICY p MODEL m", "the policy decides"),
        ("a POLICY p GATES plan", "the policy decides"),
        ("a MODEL m REPORT", "REPORT is empty"),
        ("a REPORT r", "needs MODEL or POLICY"),
    ],
)
def test_a_call_that_contradicts_itself_stops_the_configuration(configure, call, words):
    assert words in " ".join(configure(call, status=1).split())


def test_the_workflow_passes_actionlint(plangate, run, tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on the PATH")
    plangate("new-target", tmp_path / "mine")
    run("actionlint", tmp_path / "mine" / WORKFLOW)


def test_the_workflows_steps_gate_a_plug_in_and_compare_it_with_its_base(plangate, run, tmp_path):
    project = tmp_path / "mine"
    plangate("new-target", project)
    policy = (project / "policy.yaml").read_text()
    (project / "policy.yaml").write_text(policy.replace("budget: 1", "budget: 0.03"))

    def step(name, status=0):
        pattern = rf"- name: {name}\n.*?run: \|\n((?: {{10}}[^\n]*\n)+)"
        script = re.search(pattern, (project / WORKFLOW).read_text(), re.DOTALL)[1]
        (tmp_path / "summary").write_text("")
        run("sh", "-ec", textwrap.dedent(script), cwd=project, status=status)
        return (tmp_path / "summary").read_text()

    shutil.copytree(project, tmp_path / "base")
    step("Gate the plug-in")
    assert "PASS: the policy passed 5 of 5 gates" in step("Show the report")
    assert "nothing was compared" in step("Compare with the base")
    shutil.copytree(tmp_path / "base", project / ".base", dirs_exist_ok=True)
    assert re.search(r"NOTHING WORSE|NO CHANGE", step("Compare with the base"))

    (project / "policy.yaml").write_text(policy.replace("budget: 1", "budget: 0.01"))
    step("Gate the plug-in")
    assert "0.03 → 0.01" in step("Compare with the base", status=1)

    kernel = (project / "gemv.c").read_text()
    (project / "gemv.c").write_text(kernel.replace("n < outputs &&", "n + 1 < outputs &&"))
    step("Gate the plug-in", status=8)
    assert "FAIL" in step("Show the report") and any((project / "build/report/cases").iterdir())
