# SPDX-License-Identifier: Apache-2.0
"""Runs a kernel so that its crash or its hang is an answer like any other."""

import multiprocessing
import signal
import threading
import warnings
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from plangate._kernel import Kernel, Request, reply


def _serve(kernel: Kernel, ours: Connection, theirs: Connection) -> None:
    def loop() -> None:
        try:
            while True:
                ours.send_bytes(kernel.answer(ours.recv()))
        except (EOFError, ConnectionError):
            return

    theirs.close()
    # OpenMP would wait for ever for the forking thread's helpers, which a fork does not copy.
    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    thread.join()


class Forked:
    """In a copy of this process, which is made again after a crash or a hang."""

    def __init__(self, kernel: Kernel, timeout: float) -> None:
        self._kernel, self._timeout = kernel, timeout
        self._child: tuple[BaseProcess, Connection] | None = None

    def _start(self) -> tuple[BaseProcess, Connection]:
        ours, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        process = context.Process(target=_serve, args=(self._kernel, theirs, ours))
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            process.start()
        return process, ours

    def answer(self, request: Request) -> bytes:
        process, pipe = self._child = self._child or self._start()
        try:
            pipe.send(request)
            if pipe.poll(self._timeout):
                return pipe.recv_bytes()
            ending = f"hung {self._timeout:g}"
        except (EOFError, ConnectionError):
            process.join(5)
            status = process.exitcode or 0
            ending = f"crashed exited with status {status}"
            if status < 0:
                ending = f"crashed was ended by signal {-status} ({signal.strsignal(-status)})"
        self.close(0)
        return reply(ending)

    def close(self, patience: float = 1) -> None:
        if self._child:
            process, pipe = self._child
            self._child = None
            pipe.close()
            process.join(patience)
            process.kill()
            process.join()


class InProcess:
    """On a thread, which is left behind if it hangs. A crash ends Python."""

    def __init__(self, kernel: Kernel, timeout: float) -> None:
        self._kernel, self._timeout = kernel, timeout

    def answer(self, request: Request) -> bytes:
        answers: list[bytes] = []
        thread = threading.Thread(
            target=lambda: answers.append(self._kernel.answer(request)), daemon=True
        )
        thread.start()
        thread.join(self._timeout)
        return answers[0] if answers else reply(f"hung {self._timeout:g}")

    def close(self) -> None:
        pass
