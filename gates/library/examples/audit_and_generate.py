# SPDX-License-Identifier: Apache-2.0
"""Audits a NumPy kernel, and then continues a prompt: audit_and_generate.py MODEL PROMPT."""

import sys

import plangate

report = plangate.audit("matmul", lambda x, w: x @ w.T)
print(report)
if not report.passed:
    sys.exit(1)
print(plangate.Model(sys.argv[1]).generate(sys.argv[2], 32))
