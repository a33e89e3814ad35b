# SPDX-License-Identifier: Apache-2.0
"""A report must be of the files and settings that it names, even if they change under it."""

import hashlib
import json
import shutil
import subprocess
import time

import pytest
from conftest import ROOT

MODEL = ROOT / "fixtures/packs/v1-i8"


@pytest.fixture
def policy(tmp_path):
    def write(rest):
        (tmp_path / "policy.yaml").write_text(f"version: 1\n{rest}")
        return ["gate", "--policy", tmp_path / "policy.yaml"]

    return write


@pytest.fixture
def verify(plangate, tmp_path):
    """Signs tmp_path/r off, and gives the command that verifies it."""

    def sign():
        plangate("keygen", "-o", tmp_path / "ours")
        plangate("signoff", tmp_path / "r", "--key", tmp_path / "ours.key")
        return ["verify", tmp_path / "r", "--trust", tmp_path / "ours.pub"]

    return sign


@pytest.fixture
def plugins(plangate):
    found = sorted(plangate.build.rglob("*example_*.so"))
    assert len(found) >= 2
    return found[:2]


def after_its_first_job(plangate, folder, *flags):
    command = plangate.command(*flags, "--report", folder, "--json")
    run = subprocess.Popen(command, env=plangate.env, stdout=subprocess.PIPE)
    while not list(folder.glob(".unfinished/[0-9a-f]*.json")) and run.poll() is None:
        time.sleep(0.001)
    return run


def test_the_hash_is_of_the_container_that_ran(plangate, policy, tmp_path):
    copy = shutil.copytree(MODEL, tmp_path / "copy")
    flags = policy("models: ['fixture:tiny', copy]\ntargets: [cpu]\ngates: [plan, forward]")
    run = after_its_first_job(plangate, tmp_path / "r", *flags)
    (copy / "model.q4nx").unlink()
    (copy / "model.q4nx").write_text("another")
    hashes = json.loads(run.communicate()[0])["subjects"][1]["hashes"]
    assert hashes["container"] == hashlib.sha256((MODEL / "model.q4nx").read_bytes()).hexdigest()


def test_a_plugin_that_changes_midway_is_refused(plangate, plugins, tmp_path):
    shutil.copy(plugins[0], tmp_path / "mine.so")
    flags = ["gate", "fixture:tiny", "--target", tmp_path / "mine.so", "--only", "plan,forward"]
    run = after_its_first_job(plangate, tmp_path / "r", *flags)
    shutil.copy(plugins[1], tmp_path / "new.so")
    (tmp_path / "new.so").replace(tmp_path / "mine.so")
    assert json.loads(run.communicate()[0])["refused"]["name"] == "reports-mismatch"


def test_a_job_is_not_resumed_on_another_source(plangate, tmp_path):
    plangate("pack", "fixture:tiny", "-o", tmp_path / "pack")
    flags = ["gate", tmp_path / "pack", "--only", "codec,forward", "--source"]
    run = after_its_first_job(plangate, tmp_path / "r", *flags, "fixture:tiny")
    run.kill()
    run.communicate()
    report = plangate(*flags, "fixture:tiny@5", "--report", tmp_path / "r", status=1)
    assert report["gates"][0]["outcome"] == "fail"


def test_a_signoff_shows_loosened_bounds_and_options(plangate, verify, tmp_path):
    flags = ["--only", "math", "--math-bounds", "9,8,0,7", "--kv", "f32", "--budget", 0.05]
    plangate("gate", "fixture:tiny-dense", *flags, "--report", tmp_path / "r")
    text = plangate.text(*verify()).replace(" ", "")
    assert '"p99_kld":8' in text and '"kv":"f32"' in text


def test_a_target_has_one_kernel_set_in_all_shards(plangate, policy, plugins, tmp_path):
    models = f"[{MODEL}, 'fixture:tiny-dense']"
    flags = policy(f"models: {models}\ntargets: [./mine.so]\ngates: [plan]")
    for shard, plugin in enumerate(plugins, 1):
        shutil.copy(plugin, tmp_path / "mine.so")
        plangate(*flags, "--shard", f"{shard}/2", "--report", tmp_path / f"s{shard}")
    merge = ["merge", tmp_path / "s1", tmp_path / "s2", "-o", tmp_path / "r"]
    assert plangate.refused(*merge) == "reports-mismatch"


def test_verify_ties_a_model_to_its_kernels(plangate, policy, plugins, verify, tmp_path):
    models = f"[{{model: {MODEL}, targets: [a]}}, {{model: 'fixture:tiny-dense', targets: [b]}}]"
    targets = f"[{{target: {plugins[0]}, name: a}}, {{target: {plugins[1]}, name: b}}]"
    flags = policy(f"models: {models}\ntargets: {targets}\ngates: [plan]")
    plangate(*flags, "--report", tmp_path / "r")
    check = verify()
    assert plangate(*check, "--model", MODEL, "--kernels", plugins[0])["verified"]
    assert plangate.refused(*check, "--model", MODEL, "--kernels", plugins[1]) == "signoff-altered"
    assert plangate.refused(*check, "--model", "") == "usage"
    signature = tmp_path / "r/signoff.json.minisig"
    signature.write_text(signature.read_text().replace("\n", "\n ", 1))
    assert plangate.refused(*check) == "signoff-altered"


def test_verify_checks_a_packs_own_kernels(plangate, verify, tmp_path):
    if not (plangate.build / "kernels/hexagon").exists():
        pytest.skip("this build has no Hexagon kernels")
    pack = shutil.copytree(MODEL, tmp_path / "pack")
    shutil.copytree(plangate.build / "kernels/hexagon", pack / "kernels/hexagon")
    plangate("gate", pack, "--target", "hexagon", "--only", "plan", "--report", tmp_path / "r")
    check = [*verify(), "--model", pack]
    assert plangate(*check)["verified"]
    (pack / "kernels/hexagon/worker.elf").write_text("another")
    assert "worker.elf" in plangate(*check, status=2)["refused"]["detail"]


def test_a_policy_reads_nothing_from_the_working_folder(plangate, policy, tmp_path, monkeypatch):
    monkeypatch.chdir(MODEL.parent)
    assert plangate.refused(*policy("models: [v1-i8]\ntargets: [cpu]")) == "file-missing"


def test_a_report_replaces_none_of_the_users_files(plangate, policy, tmp_path):
    flags = policy(f"models: [{MODEL}]\ntargets: [cpu]\ngates: [plan]")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/policy.yaml").write_text("mine")
    assert plangate.refused(*flags, "--report", tmp_path / "mine") == "output-exists"
    flags = ["gate", MODEL, "--only", "draft", "--budget", 0.05, "--report", tmp_path / "r"]
    plangate(*flags)
    baseline = tmp_path / "r/report.json"
    assert plangate.refused(*flags, "--draft-baseline", baseline) == "output-exists"
    assert baseline.exists()


def test_a_policys_report_is_a_draft_baseline_for_each_model(plangate, policy, tmp_path):
    rest = f"models: [{MODEL}, {{model: 'fixture:tiny-mtp', name: d, draft: mtp}}]\n"
    rest += "targets: [cpu]\ngates: [draft]\nthresholds: {budget: 0.05}\n"
    plangate(*policy(rest), "--report", tmp_path / "r")
    flags = policy(rest + "baselines: [{model: d, target: cpu, draft: r/report.json}]")
    assert "counts against the baseline" in json.dumps(plangate(*flags)["gates"][1]["coverage"])


def test_a_stale_cost_baseline_fails_only_its_gate(plangate, policy, tmp_path):
    flags = ["--target", "xdna-model", "--only", "cost", "--save-baseline", tmp_path / "cost.json"]
    plangate("gate", "fixture:tiny-dense", *flags)
    rest = f"models: [{{model: {MODEL}, name: m}}]\ntargets: [xdna-model]\ngates: [plan]\n"
    report = plangate(
        *policy(rest + "baselines: [{model: m, target: xdna-model, cost: cost.json}]"), status=1
    )
    assert [gate["outcome"] for gate in report["gates"]] == ["pass", "fail"]


def test_a_misspelt_target_is_refused_and_not_skipped(plangate, policy):
    assert plangate.refused(*policy(f"models: [{MODEL}]\ntargets: [cpuu]")) == "policy-invalid"


def test_fail_fast_goes_past_a_waived_gate(plangate, policy):
    rest = f"models: [{MODEL}]\ntargets: [./absent.so, cpu]\ngates: [plan]\n"
    rest += "waivers: [{gate: plan, target: ./absent.so, reason: no board, expires: 2999-01-01}]"
    assert plangate(*policy(rest), "--fail-fast")["verdict"] == "pass_with_waivers"
