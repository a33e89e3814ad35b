# SPDX-License-Identifier: Apache-2.0
"""These tests drive the built program as its users do. ctest sets PLANGATE to its path."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("PLANGATE", ROOT / "build/bin/plangate"))


class Plangate:
    root = ROOT
    worker = PROGRAM.with_name("plangate-worker")

    def __init__(self, cache):
        self.env = {**os.environ, "XDG_CACHE_HOME": str(cache)}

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


@pytest.fixture
def plangate(tmp_path):
    return Plangate(tmp_path / "cache")
