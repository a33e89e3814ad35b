# SPDX-License-Identifier: Apache-2.0
import pytest
from check_sources import cycles_in, problems_in

SPDX = "// SPDX-License-Identifier: Apache-2.0\n"


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("targets/cpu/a.cpp", "engine/target/target.h", True),
        ("targets/cpu/a.cpp", "engine/runtime/engine.h", False),
        ("engine/runtime/a.cpp", "oracle/exact/math.h", False),
        ("engine/runtime/a.cpp", "../../gates/runner/gate.h", False),
        ("engine/runtime/a_test.cpp", "oracle/exact/math.h", True),
        ("oracle/exact/a.cpp", "engine/target/op.h", False),
        ("oracle/exact/a.cpp", "engine/container/tiles.h", False),
        ("engine/plan/a.cpp", "engine/program/program.h", False),
        ("targets/cpu/a_test.cpp", "gates/runner/gate.h", False),
        ("bench/a.cpp", "gates/runner/gate.h", False),
        ("bench/a.cpp", "engine/cli/command.h", False),
        ("bench/cli/a.cpp", "engine/cli/command.h", True),
        ("gates/checks/a.cpp", "bench/row.h", True),
        ("gates/checks/a.cpp", "gates/release/policy.h", False),
        ("gates/a.cpp", "bench/row.h", False),
    ],
)
def test_include_rules(path, header, allowed):
    assert (problems_in(path, f'{SPDX}#include "{header}"\n') == []) == allowed


def test_a_script_needs_its_licence_line():
    assert problems_in("scripts/x", "#!/bin/sh\n") == ["scripts/x: no SPDX line"]


def test_a_tenth_folder_is_refused():
    assert problems_in("api/notes.md", "") == ["api/notes.md: not in one of the top-level folders"]


def test_a_cycle_inside_one_part_is_found():
    down = {"engine/graph/import/a.cpp": '#include "engine/graph/b.h"'}
    assert cycles_in(down) == []
    assert cycles_in({**down, "engine/graph/b.h": '#include "engine/graph/import/a.h"'}) != []
