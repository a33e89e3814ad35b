# SPDX-License-Identifier: Apache-2.0
"""Models, graphs, settings and tokenizers as users have them, against their references' values."""

import json
import subprocess
import sys

import pytest
from conftest import PROGRAM, ROOT

SHARED = ROOT.parent / "shared"
MANIFEST = SHARED / "cases/cases.json"


def case_names():
    if not MANIFEST.exists():
        return [pytest.param("", marks=pytest.mark.skip(reason="../shared/cases is absent"))]
    return [case["name"] for case in json.loads(MANIFEST.read_text())["cases"]]


@pytest.mark.parametrize("name", case_names())
def test_the_case_holds(name):
    command = [sys.executable, "-B", SHARED / "tools/run_cases.py", MANIFEST.parent, PROGRAM]
    done = subprocess.run([*command, "--only", name], capture_output=True, text=True)
    # The name is taken as a prefix, so a longer one may have run too.
    assert f"{name}: " not in done.stdout
    assert "cases hold" in done.stdout, done.stderr
