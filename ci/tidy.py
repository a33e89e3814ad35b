# SPDX-License-Identifier: Apache-2.0
"""Runs clang-tidy on each unit of a build, skipping those that have passed with the same content.

The key is the preprocessed text with its comments, the command, the settings and the version.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The first release whose checks pass over system headers, where older ones spend half their time.
TIDY = "clang-tidy-22"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plangate-ci" / "tidy"


def key_of(entry: dict[str, str], salt: bytes) -> str:
    words = shlex.split(entry["command"])
    output = words.index("-o")
    preprocess = [*words[:output], *words[output + 2 :], "-E", "-C", "-dD", "-P"]
    text = subprocess.run(
        preprocess, cwd=entry["directory"], check=True, capture_output=True
    ).stdout
    content = (entry["command"].encode() + text).replace(bytes(ROOT), b"")
    return hashlib.sha256(salt + content).hexdigest()


def only_libtorch_errors(file: str, output: str) -> bool:
    """clang rejects libtorch 1.13's IValue in C++20. It recovers, and still checks our code."""
    errors = [line for line in output.splitlines() if "error: " in line]
    return (
        "torch" in file
        and bool(errors)
        and all(line.startswith("/usr/") and "clang-diagnostic-error" in line for line in errors)
    )


def check(entry: dict[str, str], build: str, salt: bytes) -> bool:
    marker = CACHE / key_of(entry, salt)
    if marker.exists():
        return True
    command = [TIDY, "--quiet", f"--config-file={ROOT}/.clang-tidy", "-p", build, entry["file"]]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    clean = result.returncode == 0 or only_libtorch_errors(entry["file"], result.stdout)
    if clean:
        marker.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return clean


def main() -> int:
    # Cross-compiled code has a database of its own, further down.
    entries = {
        entry["file"]: (entry, str(database.parent))
        for database in Path(sys.argv[1]).rglob("compile_commands.json")
        for entry in json.loads(database.read_text())
    }
    version = subprocess.run([TIDY, "--version"], check=True, capture_output=True).stdout
    salt = version + (ROOT / ".clang-tidy").read_bytes()
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda found: check(found[0], found[1], salt), entries.values()))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
