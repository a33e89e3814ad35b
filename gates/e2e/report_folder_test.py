# SPDX-License-Identifier: Apache-2.0
"""A report's folder loses nothing and misleads nobody, whether its run is refused or killed."""

import random
import shutil
import subprocess
import time

import pytest
from releases import MODEL, Release, build_plugin, files_in

PLAN = ["gate", MODEL, "--only", "plan", "--report"]


@pytest.fixture
def release(plangate, tmp_path):
    return Release(plangate, tmp_path)


@pytest.mark.parametrize(
    "rerun",
    [
        ["gate", MODEL, "--target", "./absent.so"],
        ["gate", "./absent"],
        ["gate", MODEL, "--only", "nothing"],
        ["gate", "--policy", "absent.yaml"],
    ],
)
def test_a_refused_rerun_sets_the_old_report_aside(plangate, release, rerun):
    release()
    old = files_in(release.folder)
    for _ in range(2):
        command = plangate.command(*rerun, "--report", release.folder)
        done = subprocess.run(command, env=plangate.env, capture_output=True, text=True)
        assert done.returncode == 2 and str(release.folder / ".previous") in done.stderr
        assert files_in(release.folder) == {f".previous/{name}": old[name] for name in old}
    assert plangate.refused(*release.sign) == "report-invalid"
    release()
    assert {path.name for path in release.folder.iterdir()} == old.keys()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.json", '{"format": "plangate.experiment-report", "version": 1}'),
        ("report.json", '{"mine": 1}'),
        ("report.html", "<!doctype html><title>Mine</title>"),
        ("summary.md", "# My notes"),
        ("junit.xml", '<?xml version="1.0"?><testsuite name="pytest"/>'),
    ],
)
def test_a_report_replaces_no_foreign_file(plangate, tmp_path, name, text):
    plangate(*PLAN, tmp_path / "r")
    (tmp_path / "r" / name).write_text(text)
    before = files_in(tmp_path / "r")
    assert plangate.refused(*PLAN, tmp_path / "r") == "output-exists"
    assert files_in(tmp_path / "r") == before


def test_a_policy_that_lives_in_the_reports_folder_is_kept(plangate, release):
    release.write()
    release.folder.mkdir()
    own = shutil.copy(release.policy, release.folder)
    text = release.policy.read_text()
    for _ in range(2):
        plangate("gate", "--policy", own, "--report", release.folder)
    assert release(status=2, gates="[plan]")["refused"]["name"] == "output-exists"
    plangate(*PLAN, release.folder)
    assert (release.folder / "policy.yaml").read_text() == text


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("m/model.q4nx", "output-exists"),
        ("m/plan.json", "output-exists"),
        ("other.gguf", "output-exists"),
        ("r/report.json", "output-exists"),
        ("absent/cost.json", "write-failed"),
    ],
)
def test_a_bad_baseline_path_is_refused_before_any_gate(plangate, tmp_path, path, name):
    model = shutil.copytree(MODEL, tmp_path / "m")
    (tmp_path / "other.gguf").write_bytes(b"GGUF\3\0\0\0" + bytes(64))
    before = files_in(tmp_path)
    flags = ["--target", "xdna-model", "--only", "plan", "--report", tmp_path / "r"]
    command = ["gate", model, *flags, "--save-baseline", tmp_path / path]
    assert plangate.text(*command, status=2) == ""
    assert plangate.refused(*command) == name and files_in(tmp_path) == before


def test_a_job_behind_exec_is_not_resumed(plangate, tmp_path):
    library = build_plugin(tmp_path / "mine.so", "mine")
    script = tmp_path / "board.sh"
    script.write_text(f"exec {plangate.worker} {library}")
    flags = ["gate", "fixture:tiny", "--target", f"exec:sh {script}", "--budget", 0.02]
    flags += ["--only", "plan,forward", "--report", tmp_path / "r"]
    with subprocess.Popen(plangate.command(*flags), env=plangate.env) as run:
        while not list(tmp_path.glob("r/.unfinished/[0-9a-f]*.json")):
            assert run.poll() is None
            time.sleep(0.001)
        run.kill()
    assert [gate.get("resumed") for gate in plangate(*flags)["gates"]] == [None, None]


def test_a_kill_at_any_moment_is_mended_by_the_same_command(plangate, release, tmp_path):
    rng = random.Random(0)

    def kill_and_repeat(*args):
        """Learns how long the command takes, and kills it later in each of several tries."""
        shutil.copytree(work, saved := tmp_path / "saved")
        start = time.monotonic()
        plangate(*args)
        seconds, clean = time.monotonic() - start, set(work.rglob("*"))
        for step in range(8):
            shutil.rmtree(work)
            shutil.copytree(saved, work)
            with subprocess.Popen(plangate.command(*args), env=plangate.env) as run:
                time.sleep(seconds * (step + rng.random()) / 8)
                run.kill()
            plangate(*args)
            assert set(work.rglob("*")) == clean
        shutil.rmtree(saved)

    work = tmp_path / "work"
    release.write()
    gate = ["gate", "--policy", release.policy, "--report"]
    plangate(*gate, work / "s1")
    kill_and_repeat(*gate, work / "s1")
    kill_and_repeat("merge", work / "s1", "-o", work / "all")
    release.write("waivers: [{gate: kv, reason: late, expires: 2999-01-01}]")
    kill_and_repeat("waive", work / "all", "--policy", release.policy)
    kill_and_repeat("signoff", work / "all", *release.sign[2:])
    assert plangate("verify", work / "all", *release.verify[2:])["verified"]
