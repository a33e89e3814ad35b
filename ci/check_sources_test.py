# SPDX-License-Identifier: Apache-2.0
import pytest
from check_sources import problems_in

SPDX = "// SPDX-License-Identifier: Apache-2.0\n"


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("targets/cpu/a.cpp", "engine/target/target.h", True),
        ("targets/cpu/a.cpp", "engine/runtime/engine.h", False),
        ("engine/model/a.cpp", "oracle/exact/math.h", False),
        ("engine/model/a.cpp", "../../gates/runner/gate.h", False),
        ("engine/model/a_test.cpp", "oracle/exact/math.h", True),
        ("oracle/exact/a.cpp", "engine/target/op.h", False),
        ("oracle/exact/a.cpp", "engine/container/tiles.h", False),
        ("bench/a.cpp", "gates/runner/gate.h", False),
        ("gates/a.cpp", "bench/row.h", True),
    ],
)
def test_include_rules(path, header, allowed):
    assert (problems_in(path, f'{SPDX}#include "{header}"\n') == []) == allowed


def test_a_script_needs_its_licence_line():
    assert problems_in("scripts/x", "#!/bin/sh\n") == ["scripts/x: no SPDX line"]
