# SPDX-License-Identifier: Apache-2.0
"""One run on many machines: shards, merging, and the manual's recipe over ssh."""

import getpass
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import textwrap
import time
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT
from releases import read_forms

POLICY = "version: 1\nmodels: ['fixture:tiny']\ntargets: [cpu, 'cpu:scalar']\ngates: [{}]\n"


def test_merge_refuses_gaps_repeats_and_mixed_builds(plangate, tmp_path):
    policy = tmp_path / "release.yaml"
    policy.write_text(POLICY.format("plan, codec"))
    jobs = plangate("gate", "--policy", policy, "--list")["jobs"]
    assert [job["shard"] for job in jobs] == ["1/4", "2/4", "3/4", "4/4"]
    shards = [tmp_path / str(i) for i in (1, 2, 3)]
    for i, folder in enumerate(shards, 1):
        plangate("gate", "--policy", policy, "--shard", f"{i}/3", "--report", folder)
    other = tmp_path / "plangate"
    other.write_bytes(PROGRAM.read_bytes() + b"another build")
    other.chmod(0o755)
    flags = ["gate", "--policy", policy, "--shard", "3/3", "--report", tmp_path / "other"]
    subprocess.run([other, *flags], env=plangate.env, check=True, capture_output=True)
    for given, named in [
        (shards[:2], "no shard has plan of fixture:tiny on cpu:scalar"),
        ([*shards, shards[0]], "is in both"),
        ([*shards[:2], tmp_path / "other"], "program"),
    ]:
        refused = plangate("merge", *given, "-o", tmp_path / "all", status=2)["refused"]
        assert refused["name"] == "reports-mismatch" and named in refused["detail"]
    plangate("keygen", "-o", tmp_path / "ours")
    assert (
        plangate.refused("signoff", shards[0], "--key", tmp_path / "ours.key") == "gate-not-passed"
    )
    merged = plangate("merge", *reversed(shards), "-o", tmp_path / "all")
    assert [gate["name"] for gate in merged["gates"]] == [job["gate"] for job in jobs]
    plangate("signoff", tmp_path / "all", "--key", tmp_path / "ours.key")


def run_shards(plangate, tmp_path, text, count):
    (tmp_path / "release.yaml").write_text(text)
    shards = [tmp_path / f"s{i + 1}" for i in range(count)]
    for i, folder in enumerate(shards, 1):
        flags = ["--shard", f"{i}/{count}", "--report", folder]
        plangate("gate", "--policy", tmp_path / "release.yaml", *flags)
    return shards


def edit_report(folder, change):
    report = json.loads((folder / "report.json").read_text())
    change(report)
    (folder / "report.json").write_text(json.dumps(report, indent=2))


def test_a_merged_report_names_every_machine_and_can_be_repeated(plangate, tmp_path):
    shards = run_shards(plangate, tmp_path, POLICY.format("plan, codec"), 2)

    def elsewhere(report):
        report["runs"][0]["machine"]["host"] = "lab-7"
        report["runs"][0]["date"] = "2999-01-01T00:00:00Z"
        report["subjects"][0]["opened"]["name"] = "cpu:other"

    edit_report(shards[1], elsewhere)
    merge = ["merge", *shards, "-o", tmp_path / "all"]
    text = plangate.text(*merge)
    for words in (text, *read_forms(tmp_path / "all")):
        assert all(fact in words for fact in (socket.gethostname(), "lab-7", "2999", "cpu:other"))
    assert plangate.text(*merge) == text
    edit_report(shards[1], lambda report: report["gates"][0].update(seconds=99))
    assert plangate.refused(*merge) == "output-exists"


def test_merge_compares_the_subjects_that_a_shard_did_not_run(plangate, tmp_path):
    shards = run_shards(plangate, tmp_path, POLICY.format("plan, codec"), 4)
    file = shards[3] / "report.json"
    good = file.read_text()
    first = re.search(r'"subjects": \[(.*?\n    \})', good, re.DOTALL)[1]
    for bad, name in [
        (first.replace('"budget": 1', '"budget": 2'), "reports-mismatch"),
        ("null", "report-invalid"),
    ]:
        file.write_text(good.replace(first, bad))
        assert plangate.refused("merge", *shards, "-o", tmp_path / "all") == name
    file.write_text(json.dumps(json.loads(good)))
    assert plangate("merge", *shards, "-o", tmp_path / "all")["verdict"] == "pass"


def test_ten_times_the_shards_take_about_ten_times_as_long(plangate, tmp_path):
    (first,) = run_shards(plangate, tmp_path, POLICY.format("plan"), 1)
    report = json.loads((first / "report.json").read_text())

    def seconds(count):
        """Of the processor, to merge as many shards as there are subjects."""
        idle = [report["subjects"][0] | {"model": f"m{i}", "opened": None} for i in range(count)]
        texts = [textwrap.indent(json.dumps(subject, indent=2), "    ") for subject in idle]
        shards = [tmp_path / f"{count}-{i}" for i in range(count)]
        for i, folder in enumerate(shards):
            own = texts[i].replace("null\n", json.dumps(report["subjects"][0]["opened"]) + "\n")
            listed = ",\n".join([*texts[:i], own, *texts[i + 1 :]])
            rest = report | {"subjects": "@", "gates": [report["gates"][0] | {"subject": i}]}
            folder.mkdir()
            text = json.dumps(rest, indent=2).replace('"@"', f"[\n{listed}\n  ]")
            (folder / "report.json").write_text(text)
        shutil.copy(first / "policy.yaml", shards[0])
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        assert len(plangate("merge", *shards, "-o", tmp_path / f"all{count}")["gates"]) == count
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    assert seconds(200) < 20 * seconds(20)


@pytest.fixture
def boards(plangate, tmp_path):
    """An sshd of our own on loopback, and the environment whose `ssh` knows it as two boards."""
    if not (Path("/usr/sbin/sshd").exists() and shutil.which("parallel") and shutil.which("rsync")):
        pytest.skip("sshd, GNU parallel or rsync is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = f"{PROGRAM.parent}:/usr/bin:/bin"
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\n"
        "StrictModes no\nPidFile none\nPasswordAuthentication no\nUsePAM yes\n"
        f"SetEnv PATH={path} HOME={tmp_path} XDG_CACHE_HOME={plangate.env['XDG_CACHE_HOME']}\n"
    )
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    (tmp_path / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {key}\n"
        f"UserKnownHostsFile {tmp_path}/known\nBatchMode yes\n"
    )
    server = ["/usr/sbin/sshd", "-D", "-E", tmp_path / "sshd.log", "-f", tmp_path / "sshd_config"]
    ssh = f"ssh -F {tmp_path}/ssh_config"
    with subprocess.Popen(server) as sshd:
        try:
            for _ in range(100):
                if subprocess.run([*ssh.split(), "board", "true"]).returncode == 0:
                    break
                time.sleep(0.1)
            yield plangate.env | {"PARALLEL_SSH": ssh, "PATH": path, "HOME": str(tmp_path)}
        finally:
            sshd.terminate()


def worker_holding(lock):
    for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
        try:
            if descriptor.readlink() == lock:
                return int(descriptor.parts[2])
        except OSError:
            continue
    return None


def test_the_manuals_recipe_survives_a_killed_worker(boards, tmp_path):
    page = (ROOT / "docs/releases.md").read_text()
    recipe = re.search(r"```sh\n(seq .*?)```", page, re.DOTALL)[1]
    remote, here = tmp_path / "remote", tmp_path / "here"
    remote.mkdir()
    here.mkdir()
    (remote / "release.yaml").write_text(POLICY.format("plan, codec, forward, invariance"))
    (here / "boards").write_text("1/first\n1/second\n")
    script = ["bash", "-ec", recipe.replace("/srv/release", str(remote))]
    with subprocess.Popen(script, cwd=here, env=boards) as run:
        lock = remote / "shard4/.unfinished/lock"
        while not (worker := lock.exists() and worker_holding(lock)):
            assert run.poll() is None
            time.sleep(0.01)
        os.kill(worker, signal.SIGKILL)
    assert run.returncode == 0
    report = json.loads((here / "report/report.json").read_text())
    assert report["verdict"] == "pass" and len(report["gates"]) == 8
