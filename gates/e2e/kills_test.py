# SPDX-License-Identifier: Apache-2.0
"""Kills commands at seeded moments. Each rerun must give a clean run's results, and leave nothing.

PLANGATE_KILLS is the number of kills in all. Only one that ends a running command counts.
"""

import hashlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from conftest import PROGRAM, ROOT
from processes import Family, default_signals

KILLS = int(os.environ.get("PLANGATE_KILLS", "20"))
SIGNALS = [signal.SIGKILL, signal.SIGINT, signal.SIGTERM]
PACK = ROOT / "fixtures/packs/v1-i8"
# Their times, dates and inodes differ from run to run.
UNSTEADY = {"report.html", "summary.md", "junit.xml", "contents.json", "signoff.json.minisig"}
UNSTEADY_KEYS = {"seconds", "resumed", "date"}


def replacing_a_pack(plangate, work):
    plangate("pack", PACK, "-o", work / "pack")
    return ["pack", "fixture:tiny", "-o", work / "pack"]


def exporting(plangate, work):
    plangate("export", PACK, "-o", work / "m.gguf")
    return ["export", "fixture:tiny", "--force", "-o", work / "m.gguf"]


def gating(plangate, work):
    gates = ["--only", "plan,codec,forward,launches", "--budget", 0.05]
    worker = f"exec:{plangate.worker} cpu"
    return ["gate", "fixture:tiny-dense", *gates, "--target", worker, "--report", work / "report"]


def signing_off(plangate, work):
    plangate("keygen", "-o", work / "ours")
    plangate("gate", PACK, "--only", "plan,forward", "--budget", 0.05, "--report", work / "report")
    return ["signoff", work / "report", "--key", work / "ours.key"]


def experimenting(plangate, work, steps):
    folder = work / "exp"
    plangate("experiment", "create", "fixture:tiny-dense", "-o", folder)
    evaluate = "evaluate: [{model: output_model, metric: [KLD]}]"
    (folder / "run.yaml").write_text(f"version: 1.0\nsteps: [{steps}]\n{evaluate}")
    few = "calibration: {num_samples: 2, sequence_length: 32}"
    step = f"'graph_quantize[0]': {{{few}}}"
    if "advanced" in steps:
        step = f"'advanced_quantize[0]': {{parameters: {{{few}}}}}"
    detail = f"detail: {{{step}, evaluate: {{num_samples: 1, sequence_length: 32}}}}"
    (folder / "run.detail.yaml").write_text(detail)
    return ["experiment", "run", folder, "-t", 1]


def quantising(plangate, work):
    return experimenting(plangate, work, "graph_optimize, graph_quantize: [{scheme: W8-A8}]")


def tuning(plangate, work):
    if not PROGRAM.with_name("plangate-torch").exists():
        pytest.skip("this build has no plangate-torch")
    step = "advanced_quantize: [{algorithm: GPTQ, scheme: W4-A8_dynamic}]"
    return experimenting(plangate, work, step)


# Each one's share of the kills.
SHARES = {
    replacing_a_pack: 0.2,
    exporting: 0.2,
    gating: 0.2,
    signing_off: 0.15,
    quantising: 0.1,
    tuning: 0.15,
}


def steady(value):
    if isinstance(value, dict):
        return {key: steady(item) for key, item in value.items() if key not in UNSTEADY_KEYS}
    return [steady(item) for item in value] if isinstance(value, list) else value


def state(folder):
    """Every name in the folder, hidden or not, with what it holds."""

    def contents(path):
        if path.is_symlink():
            return os.readlink(path)
        if path.is_dir() or path.name in UNSTEADY:
            return None
        if path.suffix == ".json":
            return steady(json.loads(path.read_text()))
        return hashlib.sha256(path.read_bytes()).hexdigest()

    return {str(path.relative_to(folder)): contents(path) for path in folder.rglob("*")}


def is_killed(command, env, number, delay):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=env, preexec_fn=default_signals, **quiet) as run:
        time.sleep(delay)
        run.send_signal(number)
    assert run.returncode in (0, -number)
    return run.returncode != 0


@pytest.mark.parametrize("prepare", SHARES)
def test_a_rerun_after_a_kill_is_a_clean_run(plangate, tmp_path, prepare):
    work, start = tmp_path / "work", tmp_path / "start"
    (work / "tmp").mkdir(parents=True)
    plangate.env |= {"TMPDIR": str(work / "tmp"), "XDG_CACHE_HOME": str(work / "cache")}
    command = prepare(plangate, work)
    shutil.copytree(work, start, symlinks=True)

    def reset():
        shutil.rmtree(work)
        shutil.copytree(start, work, symlinks=True)

    began = time.monotonic()
    plangate(*command)
    duration = time.monotonic() - began
    clean = state(work)
    assert not list((work / "tmp").iterdir())

    count = max(1, round(KILLS * SHARES[prepare]))
    seeded = random.Random(prepare.__name__)
    with Family(plangate.env) as family:
        for kill, number in zip(range(count), itertools.cycle(SIGNALS)):
            # One moment in each equal part of the run. A run that ends first was a quicker one.
            moment = (kill + seeded.random()) / count
            reset()
            while not is_killed(
                plangate.command(*command), plangate.env, number, moment * duration
            ):
                duration *= 0.9
                reset()
            where = f"{number.name} at {moment:.0%} of {duration:.3f} s"
            assert family.ends(), where
            print(where, "left", len(state(work).keys() - state(start).keys()), "new names")
            plangate(*command)
            assert state(work) == clean, where
            if prepare is signing_off:
                plangate("verify", work / "report", "--trust", work / "ours.pub")
