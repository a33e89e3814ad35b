# SPDX-License-Identifier: Apache-2.0
"""These tests drive the built program as its users do. ctest sets PLANGATE to its path."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from formats import read_safetensors

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("PLANGATE", ROOT / "build/bin/plangate"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PACKAGE = PROGRAM.parents[1] / "python"
sys.path.insert(0, str(PACKAGE))


class Plangate:
    root = ROOT
    build = PROGRAM.parents[1]
    worker = PROGRAM.with_name("plangate-worker")

    def __init__(self, cache):
        self.scratch = cache.with_name("logits")
        self.env = {**os.environ, "XDG_CACHE_HOME": str(cache)}
        self.env["PYTHONPATH"] = f"{PACKAGE}:{ROOT / 'gates/e2e'}"
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"
        self.env["PLANGATE_LEASE_DIR"] = str(cache.with_name("leases"))

    def command(self, *args):
        return [PROGRAM, *map(str, args)]

    def text(self, *args, status=0):
        done = subprocess.run(self.command(*args), env=self.env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def __call__(self, *args, status=0):
        return json.loads(self.text(*args, "--json", status=status))

    def refused(self, *args):
        return self(*args, status=2)["refused"]["name"]

    def logits(self, model, ids, *args):
        self(
            "run", model, "--ids", ",".join(map(str, ids)), "-n", 0, "--logits", self.scratch, *args
        )
        return np.fromfile(self.scratch, "f4").reshape(len(ids), -1)

    def golden_error(self, model, folder):
        """The float path's largest distance from the logits that a golden's folder expects."""
        prompt = json.loads((folder / "expected.json").read_text())["prompts"][1]
        expected = read_safetensors(folder / "expected.safetensors")[prompt["name"] + ".logits"]
        logits = self.logits(model, prompt["ids"], "--weights", "float", "--kv", "f32")
        return abs(logits[-len(expected) :] - expected).max()


@pytest.fixture
def golden():
    folder = ROOT.parent / "shared/golden"
    if not folder.exists():
        pytest.skip("../shared/golden is absent")
    return folder


@pytest.fixture
def plangate(tmp_path):
    return Plangate(tmp_path / "cache")


@pytest.fixture
def real(plangate):
    # The download and its packs stay in the user's own caches, between runs.
    plangate.env = dict(os.environ)
    done = subprocess.run(plangate.command("inspect", MODEL, "--json"), capture_output=True)
    if json.loads(done.stdout).get("refused", {}).get("name") in ["download-failed", "hub-offline"]:
        pytest.skip(f"{MODEL} cannot be downloaded")
    return plangate


@pytest.fixture
def sign(plangate, tmp_path):
    """Signs a folder with a new key, and gives the flags that trust it."""
    plangate("keygen", "-o", tmp_path / "ours")

    def folder(path):
        plangate("sign", path, "--key", tmp_path / "ours.key")
        return ["--trust", tmp_path / "ours.pub"]

    return folder
