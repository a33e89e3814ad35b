# SPDX-License-Identifier: Apache-2.0
"""The `plangate` command."""

import os
import signal
import sys

from plangate._program import PROGRAM


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    # The package's extras are installed in this Python.
    os.environ.setdefault("PLANGATE_PYTHON", sys.executable)
    os.execv(PROGRAM, ["plangate", *sys.argv[1:]])


if __name__ == "__main__":
    main()
