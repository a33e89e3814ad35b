# SPDX-License-Identifier: Apache-2.0
"""Serves a function to `plangate audit exec:COMMAND`, or to a release policy."""

import argparse
import os
import pkgutil

from plangate._kernel import Kernel, requests_on


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("function", metavar="MODULE:FUNCTION")
    parser.add_argument("--device", help="give it PyTorch's tensors on this device")
    given = parser.parse_args()
    # What the kernel prints must stay out of the protocol.
    with open(os.dup(0), "rb") as reader, open(os.dup(1), "wb") as writer:
        os.dup2(2, 1)
        kernel = Kernel(pkgutil.resolve_name(given.function), given.device)
        for request in requests_on(reader, writer, kernel.name, given.device == "cpu"):
            writer.write(kernel.answer(request))


if __name__ == "__main__":
    main()
