# SPDX-License-Identifier: Apache-2.0
"""Checks the layers: which folder may include which, with no cycle. Checks SPDX lines too."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path, PurePosixPath

# Lowest first. A part may include itself, and the parts before it.
ENGINE = (
    "include base contract container plan program target host runtime text draft quantize import"
    " hub graph export open serve cli"
)
GATES = (
    "launch report runner checks audit mutants release experiments refusals library python cli"
    " e2e fuzz"
)


def parts(folder: str, names: str, last: str = "") -> tuple[str, ...]:
    listed = names.split()
    return tuple(f"{folder}/{name}/" for name in listed[: listed.index(last or listed[-1]) + 1])


ALL_ENGINE = parts("engine", ENGINE)
ORACLE = (*parts("engine", ENGINE, "plan"), "engine/graph/graph.h")
BELOW_GATES = (*ALL_ENGINE, "targets/", "oracle/", "fixtures/", "bench/")
ALL_GATES = parts("gates", GATES)
# The first prefix that matches a file decides. A folder may always include itself.
RULES: dict[str, tuple[str, ...]] = {
    **{part: ALL_ENGINE[:at] for at, part in enumerate(ALL_ENGINE)},
    "targets/": parts("engine", ENGINE, "host"),
    "oracle/exact/": ORACLE,
    "oracle/torch/": (*ORACLE, "engine/import/"),
    "fixtures/": (*ALL_ENGINE, "targets/"),
    "bench/": (*ALL_ENGINE, "targets/", "fixtures/"),
    **{part: (*BELOW_GATES, *ALL_GATES[:at]) for at, part in enumerate(ALL_GATES)},
}
# The exact oracle has decoders of its own.
FORBIDDEN = {"oracle/exact/": ("engine/container/tiles.h",)}
CODE = ("engine/", "targets/", "oracle/", "fixtures/", "bench/", "gates/")
FOLDERS = (*CODE, "docs/", "scripts/", "ci/", ".ci/")
SOURCE_SUFFIXES = (".c", ".cpp", ".h", ".py", ".sh", ".cmake", "CMakeLists.txt")


def includes_of(text: str) -> list[str]:
    headers = re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, flags=re.MULTILINE)
    return [header for header in headers if header.startswith((*CODE, ".."))]


def may_include(path: str, folder: str, header: str) -> bool:
    if path.endswith("_test.cpp"):
        return path.startswith("gates/") or not header.startswith(("gates/", ".."))
    # Only commands include commands, so the library needs none of them.
    if "/cli/" in header and "/cli/" not in path:
        return False
    return header.startswith((folder, *RULES[folder])) and header not in FORBIDDEN.get(folder, ())


def problems_in(path: str, text: str) -> list[str]:
    problems = []
    if "/" in path and not path.startswith(FOLDERS):
        problems.append(f"{path}: not in one of the top-level folders")
    is_source = path.endswith(SOURCE_SUFFIXES) or text.startswith("#!")
    if is_source and "SPDX-License-Identifier: Apache-2.0" not in text[:200]:
        problems.append(f"{path}: no SPDX line")
    if not path.endswith((".c", ".cpp", ".h")):
        return problems
    folder = next((prefix for prefix in RULES if path.startswith(prefix)), None)
    if folder is None:
        return [*problems, f"{path}: no include rule covers this folder"]
    return problems + [
        f"{path}: {folder} may not include {header}"
        for header in includes_of(text)
        if not may_include(path, folder, header)
    ]


def cycles_in(sources: dict[str, str]) -> list[str]:
    """Between any two folders, including those inside one part."""
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for path, text in sources.items():
        if path.endswith((".c", ".cpp", ".h")) and not path.endswith("_test.cpp"):
            folder = str(PurePosixPath(path).parent)
            used = {str(PurePosixPath(header).parent) for header in includes_of(text)}
            order.add(folder, *(used - {folder}))
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return ["these folders include each other: " + ", ".join(error.args[1])]
    return []


def main() -> int:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    paths = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    sources = {path: Path(path).read_text(errors="replace") for path in paths}
    problems = [problem for path in paths for problem in problems_in(path, sources[path])]
    problems += cycles_in(sources)
    print("\n".join(problems) or f"include rules and SPDX lines hold in {len(paths)} files")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
