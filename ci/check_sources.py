# SPDX-License-Identifier: Apache-2.0
"""Checks which folder may include which, and that every source file has its SPDX line."""

import re
import subprocess
import sys
from pathlib import Path

ORACLE = ("engine/core/", "engine/container/", "engine/plan/")
# The first prefix that matches a file decides. A folder may always include itself.
RULES: dict[str, tuple[str, ...]] = {
    "engine/": (),
    "targets/": (*ORACLE, "engine/target/"),
    "oracle/exact/": (*ORACLE, "engine/graph/graph.h"),
    "oracle/torch/": (*ORACLE, "engine/import/", "engine/graph/graph.h"),
    "fixtures/": ("engine/",),
    "bench/": ("engine/", "targets/", "fixtures/"),
    "experiments/torch/": ("engine/", "experiments/", "oracle/torch/"),
    "experiments/": ("engine/", "targets/", "fixtures/", "bench/"),
    "gates/": ("",),
    "api/": ("",),
    "fuzz/": ("engine/",),
}
# The exact oracle has decoders of its own.
FORBIDDEN = {"oracle/exact/": ("engine/container/tiles.h",)}
PARTS = ("engine/", "targets/", "oracle/", "fixtures/", "bench/", "experiments/", "gates/", "..")
SOURCE_SUFFIXES = (".c", ".cpp", ".h", ".py", ".sh", ".cmake", "CMakeLists.txt")


def problems_in(path: str, text: str) -> list[str]:
    problems = []
    is_source = path.endswith(SOURCE_SUFFIXES) or text.startswith("#!")
    if is_source and "SPDX-License-Identifier: Apache-2.0" not in text[:200]:
        problems.append(f"{path}: no SPDX line")
    if not path.endswith((".c", ".cpp", ".h")) or path.endswith("_test.cpp"):
        return problems
    folder = next((prefix for prefix in RULES if path.startswith(prefix)), None)
    if folder is None:
        return [*problems, f"{path}: no include rule covers this folder"]
    for header in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, flags=re.MULTILINE):
        allowed = header.startswith((folder, *RULES[folder]))
        if header.startswith(PARTS) and (not allowed or header in FORBIDDEN.get(folder, ())):
            problems.append(f"{path}: {folder} may not include {header}")
    return problems


def main() -> int:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    paths = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    problems = [
        problem
        for path in paths
        for problem in problems_in(path, Path(path).read_text(errors="replace"))
    ]
    print("\n".join(problems) or f"include rules and SPDX lines hold in {len(paths)} files")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
