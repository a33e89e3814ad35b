# SPDX-License-Identifier: Apache-2.0
"""Audits PyTorch's kernels. ci/models runs these."""

import plangate as package
import pytest
import torch
from torch.nn import functional


def attention(q, k, v):
    seen = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(k.shape[1] - q.shape[1])
    return functional.scaled_dot_product_attention(
        q[None], k[None], v[None], seen, enable_gqa=True
    )[0]


KERNELS = {
    "matmul": functional.linear,
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": lambda x, weight, epsilon: functional.rms_norm(x, weight.shape, weight, epsilon),
    "attention": attention,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("op", KERNELS)
def test_pytorch_passes(op, dtype):
    report = package.audit(op, KERNELS[op], dtype, device="cpu")
    assert report.passed, report
    assert report.figures["stability"]["threads"] != "not tried"


def test_a_change_to_an_input_tensor_is_found():
    report = package.audit("softmax", lambda x: x.sub_(1).softmax(-1), "bfloat16", device="cpu")
    assert report.failures[0]["refusal"] == "target-overrun"
