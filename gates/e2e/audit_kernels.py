# SPDX-License-Identifier: Apache-2.0
"""Kernels for the audit's tests: honest ones that add in unlike orders, and faulty ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

Kernel = Callable[..., Any]


def wide(x: Any) -> Any:
    return x.astype(np.int32 if x.dtype == np.int8 else np.float32)


def like(y: Any, x: Any) -> Any:
    return y.astype(np.int32 if x.dtype == np.int8 else x.dtype)


def matmul(x: Any, w: Any) -> Any:
    return like(wide(x) @ wide(w).T, x)


def split_k(x: Any, w: Any) -> Any:
    """Its partial sums are in the inputs' own type."""
    parts = np.array_split(np.arange(x.shape[1]), min(5, x.shape[1]))
    return sum(matmul(x[:, part], w[:, part]) for part in reversed(parts))


def pairwise(x: Any, w: Any) -> Any:
    half = x.shape[1] // 2
    if half < 64:
        return matmul(x, w)
    return pairwise(x[:, :half], w[:, :half]) + pairwise(x[:, half:], w[:, half:])


def softmax(x: Any) -> Any:
    e = np.exp(x - x.max(-1, keepdims=True))
    return like(e / wide(e).sum(-1, keepdims=True), x)


def online_softmax(x: Any) -> Any:
    top, total = np.full((len(x), 1), -np.inf, np.float32), np.zeros((len(x), 1), np.float32)
    for first in range(0, x.shape[1], 100):
        block = wide(x[:, first : first + 100])
        new = np.maximum(top, block.max(-1, keepdims=True))
        total = total * np.exp(top - new) + np.exp(block - new).sum(-1, keepdims=True)
        top = new
    return like(np.exp(wide(x) - (top + np.log(total))), x)


def rms_norm(x: Any, weight: Any, epsilon: float) -> Any:
    mean = (wide(x) * wide(x)).mean(-1, keepdims=True)
    return like(wide(x) / np.sqrt(mean + np.float32(epsilon)), x) * weight


def running_rms_norm(x: Any, weight: Any, epsilon: float) -> Any:
    mean = np.cumsum(wide(x) * wide(x), -1)[:, -1:] / np.float32(x.shape[1])
    return like(wide(x) * (wide(weight) * (mean + np.float32(epsilon)) ** np.float32(-0.5)), x)


def scores_of(q: Any, k: Any, ahead: int = 0) -> Any:
    """[Hkv, heads for each, M, S], masked."""
    (_, rows, dim), (kv_heads, keys, _) = q.shape, k.shape
    scores = wide(q).reshape(kv_heads, -1, rows, dim) @ wide(k)[:, None].swapaxes(-1, -2)
    hidden = np.arange(keys) > np.arange(keys - rows, keys)[:, None] + ahead
    return np.where(hidden, np.float32(-np.inf), scores * np.float32(dim**-0.5))


def mix(weights: Any, q: Any, v: Any) -> Any:
    return like((weights @ wide(v)[:, None]).reshape(q.shape), q)


def attention(q: Any, k: Any, v: Any) -> Any:
    return mix(softmax(scores_of(q, k)), q, v)


def online_attention(q: Any, k: Any, v: Any, rescale: bool = True) -> Any:
    """As in FlashAttention: in tiles, in base 2, with weights rounded to the inputs' type."""
    scores = scores_of(q, k) * np.float32(np.log2(np.e))
    top, total, out = np.float32(-np.inf), np.float32(0), np.float32(0)
    for first in range(0, k.shape[1], 64):
        block = scores[..., first : first + 64]
        new = np.maximum(top, block.max(-1, keepdims=True))
        weights, kept = np.exp2(block - new), np.exp2(top - new)
        total = total * kept + weights.sum(-1, keepdims=True)
        part = wide(like(weights, q)) @ wide(v)[:, None, first : first + 64]
        out, top = out * (kept if rescale else 1) + part, new
    return like((out / total).reshape(q.shape), q)


def rope(x: Any, positions: Any, theta: float) -> Any:
    half = x.shape[-1] // 2
    frequencies = 1 / np.float32(theta) ** (np.arange(half, dtype=np.float32) / np.float32(half))
    angles = positions.astype(np.float32)[:, None, None] * frequencies
    cos, sin, a, b = like(np.cos(angles), x), like(np.sin(angles), x), x[..., :half], x[..., half:]
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


HONEST: list[tuple[str, Kernel]] = [
    *[("matmul", each) for each in (matmul, split_k, pairwise)],
    *[("softmax", each) for each in (softmax, online_softmax)],
    *[("rms_norm", each) for each in (rms_norm, running_rms_norm)],
    *[("attention", each) for each in (attention, online_attention)],
    ("rope", rope),
]


def saturates(x: Any, w: Any) -> Any:
    starts = range(0, x.shape[1], 128)
    return sum(matmul(x[:, k : k + 128], w[:, k : k + 128]).clip(-32768, 32767) for k in starts)


def saturates_in_pairs(x: Any, w: Any) -> Any:
    terms = (wide(x) + 128)[:, None] * wide(w)
    pairs = np.add.reduceat(terms, np.arange(0, x.shape[1], 2), -1).clip(-32768, 32767)
    return like(pairs.sum(-1) - 128 * wide(w).sum(-1), x)


def negation_wraps(x: Any, w: Any) -> Any:
    lowest = (x == -128).astype(np.int8)
    return matmul(x, w) + 256 * matmul(lowest, np.minimum(w, 0))


def underflows(x: Any, w: Any) -> Any:
    scales = np.abs(x).max(1, keepdims=True) * np.abs(w).max(1)
    return np.where((scales < 2.0**-24) & (len(x) < 32), 0, matmul(x, w))


def rounded_down(y: Any) -> Any:
    near = y.astype(np.float16)
    return np.where(near > y, np.nextafter(near, np.float16(-np.inf)), near)


def zero_row_is_nan(x: Any, w: Any) -> Any:
    top = np.abs(x).max(1, keepdims=True)
    return matmul(x, w) * (top / top)


def swaps_fields(x: Any, w: Any) -> Any:
    order = np.arange(x.shape[1])
    return matmul(x, w[:, np.where(order < len(order) // 4 * 4, order ^ 3, order)])


def spoils_last_tile(x: Any, w: Any) -> Any:
    return matmul(x, np.concatenate([w[:, :-1], w[:, -1:] * (x.shape[1] % 256 == 0)], 1))


def skips_last_outputs(x: Any, w: Any) -> Any:
    return matmul(x, w) * (np.arange(len(w)) < len(w) // 32 * 32)


def shares_a_scale(x: Any, w: Any) -> Any:
    units = np.exp2(np.floor(np.log2(np.abs(x).max(1, keepdims=True) + np.float32(1e-30))))
    return matmul(x, w) * (units[0] / units if len(x) >= 32 else 1)


def stale(kernel: Kernel) -> Kernel:
    last: dict[str, Any] = {"calls": 0}

    def run(*arguments: Any) -> Any:
        out = np.ascontiguousarray(kernel(*arguments))
        last["calls"] += 1
        if last["calls"] % 100 == 0:
            count = min(16, out.size, last["out"].size)
            out.flat[:count] = last["out"].flat[:count]
        last["out"] = out
        return out

    return run


def overruns(x: Any, w: Any) -> Any:
    out = matmul(x, w)
    out[1:, 0] = out[:-1, -1] if len(w) % 2 else out[1:, 0]
    return out


def replays_rows() -> Kernel:
    rows: dict[int, int] = {}

    def run(x: Any, w: Any) -> Any:
        return matmul(x, w) * (np.arange(len(x)) < rows.setdefault(x.ctypes.data, len(x)))[:, None]

    return run


def reads_past_the_keys(q: Any, k: Any, v: Any) -> Any:
    shape = (len(v), -(-v.shape[1] // 16) * 16, v.shape[2])
    beyond = np.lib.stride_tricks.as_strided(v[-1, -1], (1, v.shape[2] + 1))[0, -1]
    return attention(q, k, v) + (0 * beyond if shape != v.shape else 0)


def counts_padding(q: Any, k: Any, v: Any) -> Any:
    padding = ((0, 0), (0, -k.shape[1] % 64), (0, 0))
    return mix(
        softmax(np.pad(scores_of(q, k), ((0, 0), *padding[::2], padding[1]))), q, np.pad(v, padding)
    )


def drops_a_term(x: Any, w: Any) -> Any:
    return matmul(x * (np.arange(x.shape[1]) != 9001) if x.shape[1] == 17408 else x, w)


def masks_a_key(q: Any, k: Any, v: Any) -> Any:
    scores = scores_of(q, k)
    if k.shape[1] == 8192:
        scores[..., 5000] = -np.inf
    return mix(softmax(scores), q, v)


def repeats_a_tile(q: Any, k: Any, v: Any) -> Any:
    weights = softmax(scores_of(q, k))
    weights[..., 256:320] *= 2
    return mix(weights / weights.sum(-1, keepdims=True), q, v)


def tiles_heads(q: Any, k: Any, v: Any) -> Any:
    order = np.arange(len(q)) % len(k)
    return attention(q, k[order], v[order])


def in_halves(x: Any) -> Any:
    return wide(x.astype(np.float16))


# Its name, its op, its type, what makes it, and any words that the report must have.
FAULTS: list[tuple[str, str, str, Callable[[], Kernel], str]] = [
    ("16-bit sums saturate", "matmul", "int8", lambda: saturates, ""),
    ("16-bit pairs saturate", "matmul", "int8", lambda: saturates_in_pairs, "pairs of terms"),
    ("negating -128 wraps", "matmul", "int8", lambda: negation_wraps, ""),
    ("small scales underflow", "matmul", "float32", lambda: underflows, "zero"),
    (
        "a product rounds down",
        "matmul",
        "float16",
        lambda: lambda x, w: rounded_down(wide(x) @ wide(w).T),
        "",
    ),
    (
        "a softmax rounds down",
        "softmax",
        "float16",
        lambda: lambda x: rounded_down(softmax(wide(x))),
        "lean",
    ),
    ("a zero row is NaN", "matmul", "float32", lambda: zero_row_is_nan, "NaN"),
    ("no epsilon", "rms_norm", "float32", lambda: lambda x, w, _: rms_norm(x, w, 0), ""),
    (
        "the exponential overflows",
        "softmax",
        "float32",
        lambda: lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
        "NaN",
    ),
    ("fields are swapped", "matmul", "float32", lambda: swaps_fields, ""),
    ("a partial tile is spoilt", "matmul", "float32", lambda: spoils_last_tile, "is missing"),
    ("the last outputs are unwritten", "matmul", "float32", lambda: skips_last_outputs, "zero"),
    ("rows share a scale from 32 on", "matmul", "float32", lambda: shares_a_scale, ""),
    (
        "heads pair with the wrong keys",
        "attention",
        "float32",
        lambda: tiles_heads,
        "reads key head",
    ),
    ("one call in 100 is stale", "matmul", "float32", lambda: stale(matmul), "did not show again"),
    ("a store overruns its row", "matmul", "float32", lambda: overruns, "column 0"),
    ("rows are remembered by address", "matmul", "float32", replays_rows, ""),
    ("masked slots enter the sum", "attention", "float32", lambda: reads_past_the_keys, "NaN"),
    ("padding counts as keys", "attention", "float32", lambda: counts_padding, ""),
    (
        "state is lost between tiles",
        "attention",
        "float32",
        lambda: lambda q, k, v: online_attention(q, k, v, False),
        "",
    ),
    (
        "positions wrap at 4,096",
        "rope",
        "float32",
        lambda: lambda x, p, t: rope(x, p % 4096, t),
        "",
    ),
    (
        "sums are f16",
        "matmul",
        "float32",
        lambda: lambda x, w: in_halves(matmul(x, w)),
        "were declared",
    ),
    (
        "the mask is one key late",
        "attention",
        "float16",
        lambda: lambda q, k, v: mix(softmax(scores_of(q, k, 1)), q, v),
        "the key after its own",
    ),
    ("a tile of keys is repeated", "attention", "float32", lambda: repeats_a_tile, "counted twice"),
    *[
        ("one term of 17,408", "matmul", each, lambda: drops_a_term, "term 9001")
        for each in ("float32", "float16", "bfloat16", "int8")
    ],
    *[
        ("one key of 8,192", "attention", each, lambda: masks_a_key, "key 5000")
        for each in ("float32", "float16", "bfloat16")
    ],
]
