# SPDX-License-Identifier: Apache-2.0
"""Runs the program that the package carries."""

import io
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

NATIVE = Path(__file__).parent / "native"
PROGRAM = NATIVE / "bin/plangate"

PathLike = str | os.PathLike[str]


class Refusal(Exception):
    """Bad input. `name` is stable, and docs/reference.md lists them all."""

    def __init__(self, name: str, detail: str, remedy: str) -> None:
        super().__init__(name, detail, remedy)
        self.name, self.detail, self.remedy = name, detail, remedy

    def __str__(self) -> str:
        return f"[{self.name}] {self.detail}; {self.remedy}"


def flags_of(options: Mapping[str, object]) -> list[str]:
    """None and False leave a flag out, True gives it alone, and a list is joined by commas."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif isinstance(value, list | tuple):
            flags.append(f"{flag}={','.join(map(str, value))}")
        elif value is not None and value is not False:
            flags.append(f"{flag}={value}")
    return flags


def run(
    command: str,
    subject: PathLike,
    flags: Sequence[str],
    talk: Callable[[io.BufferedRWPair], None] = lambda _: None,
) -> dict[str, Any]:
    """Gives what --json prints. `talk` has the other end of the program's standard input."""
    ours, theirs = socket.socketpair()
    words = [os.fspath(PROGRAM), command, "--json", *flags, "--", os.fspath(subject)]
    with ours, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        with theirs:
            process = subprocess.Popen(words, stdin=theirs.fileno(), stdout=out, stderr=log)
        try:
            try:
                with ours.makefile("rwb") as stream:
                    talk(stream)
            except ConnectionError:
                pass  # It refused its arguments before it read anything.
            process.wait()
        finally:
            process.kill()
            process.wait()
        out.seek(0)
        log.seek(0)
        if process.returncode not in (0, 1, 2):
            said = log.read().decode(errors="replace")
            raise RuntimeError(f"plangate {command} ended with status {process.returncode}\n{said}")
        result: dict[str, Any] = json.load(out)
    if refused := result.get("refused"):
        raise Refusal(refused["name"], refused["detail"], refused["remedy"])
    return result
