# SPDX-License-Identifier: Apache-2.0
"""What signals leave behind: no child, no temporary folder, and no bare crash."""

import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT
from processes import Family, default_signals, eventually

PACK = ROOT / "fixtures/packs/v1-i8"
TORCH = PROGRAM.with_name("plangate-torch")
needs_torch = pytest.mark.skipif(not TORCH.exists(), reason="this build has no plangate-torch")


@pytest.fixture
def family(plangate):
    with Family(plangate.env) as own:
        yield own


def start(plangate, *args):
    command = plangate.command(*args, "--json")
    return subprocess.Popen(
        command, env=plangate.env, stdout=subprocess.PIPE, preexec_fn=default_signals
    )


@pytest.mark.parametrize("child", ["worker", "peer", "extraction"])
@pytest.mark.parametrize("wrapper", ["", "timeout 100"])
def test_a_childs_children_end_with_a_killed_parent(plangate, family, tmp_path, child, wrapper):
    script = tmp_path / "script"
    script.write_text(f"#!/bin/sh\nexec {wrapper} sh -c 'sleep 100; true'\n")
    script.chmod(0o755)
    plangate.env["PLANGATE_PYTHON"] = str(script)
    (tmp_path / "register.yaml").write_text("model: ./absent\ndomain: VISION\n")
    command = {
        "worker": ["run", PACK, "--ids", 1, "--target", f"exec:{script}"],
        "peer": ["bench", PACK, "--against", script, "--against-model", script],
        "extraction": ["experiment", "create", tmp_path / "register.yaml", "-o", tmp_path / "exp"],
    }[child]
    with start(plangate, *command) as run:
        # `timeout` leaves its process group, so the child must have been fully started.
        waiting = Path(f"/proc/{run.pid}/stat")
        assert eventually(lambda: family.has("sleep") and ") S " in waiting.read_text())
        run.kill()
    assert family.ends()


def test_a_silent_workers_children_end_with_it(plangate, family):
    worker = ["--target", "exec:timeout 100 sleep 100 2>&-", "--timeout", 0.2]
    assert plangate.refused("run", PACK, "--ids", 1, *worker) == "worker-timeout"
    assert family.ends()


@pytest.fixture
def experiment(plangate, tmp_path):
    folder = tmp_path / "exp"
    plangate("experiment", "create", "fixture:tiny-dense", "-o", folder)
    endless = "{parameters: {steps: 100000}}"
    (folder / "run.detail.yaml").write_text(f"detail: {{'advanced_quantize[0]': {endless}}}")
    step = "advanced_quantize: [{algorithm: AUTOROUND, scheme: W4-A8_dynamic}]"
    (folder / "run.yaml").write_text(f"version: 1.0\nsteps: [{step}]")
    return folder


@needs_torch
def test_ctrl_c_ends_a_plangate_torch_that_is_still_loading(plangate, family, experiment):
    with start(plangate, "experiment", "run", experiment) as run:
        assert eventually(lambda: family.has("plangate-torch"))
        run.send_signal(signal.SIGINT)
    assert run.returncode == -signal.SIGINT
    assert family.ends()
    assert not list(experiment.rglob("*.partial-*"))


@needs_torch
def test_plangate_torch_holds_its_job_and_keeps_to_its_settings(plangate, family, experiment):
    job = experiment / "01_advanced_quantize"

    def is_held():
        if not (job / "layers/request.json").exists():
            return False
        folder = os.open(job, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(folder)
        return False

    with start(plangate, "experiment", "run", experiment, "-t", 1) as run:
        held = eventually(is_held)
        started = [pid for pid, name in family.members().items() if name == "plangate-torch"]
        command = Path(f"/proc/{started[0]}/cmdline").read_text().split("\0")[:-1]
        run.kill()
    assert held and family.ends()

    # As if it had been slow to load, and a run with other settings had taken the folder.
    request = job / "layers/request.json"
    request.write_text(request.read_text().replace("AUTOROUND", "AWQ"))
    late = subprocess.run(command, env=plangate.env, capture_output=True, text=True)
    assert late.returncode == 2 and "[experiment-invalid]" in late.stderr
    assert os.listdir(job / "layers") == ["request.json"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_temporary_folder_goes_at_once_or_with_the_next_run(plangate, tmp_path, number):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    plangate.env["TMPDIR"] = str(temporary)
    with start(plangate, "gate", PACK, "--only", "refusals") as run:
        assert eventually(lambda: list(temporary.glob("*/*")))
        run.send_signal(number)
    assert run.returncode == -number
    if number == signal.SIGKILL:
        plangate("gate", ROOT / "fixtures/graphs/small.onnx", "--only", "plan")
    assert not list(temporary.iterdir())


def test_a_pack_cut_short_while_in_use_is_refused(plangate, tmp_path):
    pack = shutil.copytree(PACK, tmp_path / "pack")
    prompt = tmp_path / "prompt"
    os.mkfifo(prompt)
    # The prompt is read once the pack has been opened.
    with start(plangate, "run", pack, "-f", prompt) as run:
        with open(prompt, "w") as pipe:
            os.truncate(pack / "model.q4nx", 0)
            pipe.write("a cat")
        output = run.stdout.read()
    assert run.returncode == 2
    refused = json.loads(output)["refused"]
    assert refused["name"] == "file-truncated" and "pack/model.q4nx" in refused["detail"]


def test_a_limit_on_file_size_is_refused(plangate, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    command = plangate.command("export", PACK, "-o", tmp_path / "m.gguf", "--json")
    done = subprocess.run(command, env=plangate.env, preexec_fn=limit, capture_output=True)
    assert done.returncode == 2
    refused = json.loads(done.stdout)["refused"]
    assert refused["name"] == "write-failed" and "1000 bytes" in refused["remedy"]
    assert not list(tmp_path.iterdir())
