# SPDX-License-Identifier: Apache-2.0
"""Finds the processes that a test has started, however far down, by a mark in their environment."""

import contextlib
import os
import signal
import time
import uuid
from collections.abc import Callable
from pathlib import Path


def eventually(holds: Callable[[], object], seconds: float = 20) -> bool:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


class Family:
    """The processes that inherit `env`. Any that are left at the end are killed."""

    def __init__(self, env: dict[str, str]) -> None:
        env["PLANGATE_TEST_FAMILY"] = uuid.uuid4().hex
        self.mark = env["PLANGATE_TEST_FAMILY"].encode()

    def __enter__(self) -> "Family":
        return self

    def __exit__(self, *_: object) -> None:
        for pid in self.members():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def members(self) -> dict[int, str]:
        """The living ones' programs, by process id."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.mark in (process / "environ").read_bytes():
                    found[int(process.name)] = (process / "comm").read_text().strip()
        return found

    def has(self, program: str) -> bool:
        return program in self.members().values()

    def ends(self) -> bool:
        return eventually(lambda: not self.members(), 2)


def default_signals() -> None:
    """For a child. A test runner in the background has SIGINT ignored, which is inherited."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
