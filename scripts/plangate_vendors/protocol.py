# SPDX-License-Identifier: Apache-2.0
"""Speaks to plangate, in lines of JSON. Whatever a vendor's code prints goes to standard error."""

import json
import os
from typing import Any

_answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)


class RefusedError(Exception):
    """Its kind is missing, unsupported or failed."""

    def __init__(self, kind: str, detail: str, remedy: str) -> None:
        super().__init__(detail)
        self.line = {"refusal": kind, "detail": detail, "remedy": remedy}


def say(**line: Any) -> None:
    print(json.dumps(line), file=_answers)
