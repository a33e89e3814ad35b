# SPDX-License-Identifier: Apache-2.0
"""Audits kernels, gates targets and runs language models. docs/python.md is the guide."""

from plangate._audit import Case, audit, load_case
from plangate._model import Model
from plangate._program import Refusal
from plangate._report import Report, gate

__all__ = ["Case", "Model", "Refusal", "Report", "audit", "gate", "load_case"]
