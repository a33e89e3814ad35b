# SPDX-License-Identifier: Apache-2.0
"""Audits a Python function, and replays the cases that it failed."""

import contextlib
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from plangate._kernel import Kernel, requests_on
from plangate._program import PathLike, Refusal, flags_of, run
from plangate._report import Report
from plangate._watch import Forked, InProcess

Op = Literal["matmul", "softmax", "rms_norm", "attention", "rope"]


def _talker(
    function: Callable[..., Any], device: object, isolate: bool | None, timeout: float
) -> Callable[[io.BufferedRWPair], None]:
    if not callable(function):
        raise Refusal("usage", f"{function!r} cannot be called", "give the kernel's function")
    if not timeout > 0:
        raise Refusal("usage", f"timeout cannot be {timeout}", "give some seconds")
    on_cpu = device is None or str(device).startswith("cpu")
    sets_threads = on_cpu and device is not None
    kernel = Kernel(function, device)
    # A GPU's context does not survive a fork.
    watch = Forked if (on_cpu if isolate is None else isolate) else InProcess

    def talk(stream: io.BufferedRWPair) -> None:
        with contextlib.closing(watch(kernel, timeout)) as watched:
            for request in requests_on(stream, stream, kernel.name, sets_threads):
                stream.write(watched.answer(request))

    return talk


def _type_name(dtype: Any) -> str | None:
    if dtype is None or isinstance(dtype, str):
        return dtype
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def audit(
    op: Op,
    function: Callable[..., Any],
    dtype: object = "float32",
    *,
    device: object = None,
    inputs: object = None,
    sums: object = None,
    results: object = None,
    pairs: bool = False,
    require_stable: Sequence[Literal["runs", "batch", "threads"]] = (),
    model: PathLike | None = None,
    seed: int = 0,
    budget: float = 1,
    timeout: float = 20,
    isolate: bool | None = None,
    report: PathLike | None = None,
) -> Report:
    """Judges a kernel. It takes and gives NumPy arrays, or with a `device`, PyTorch's tensors.

    matmul     (x[M, K], w[N, K]) -> [M, N]
    softmax    (x[M, N]) -> [M, N]
    rms_norm   (x[M, N], weight[N], epsilon) -> [M, N]
    attention  (q[H, M, D], k[Hkv, S, D], v[Hkv, S, D]) -> [H, M, D], causal, scaled by D ** -0.5
    rope       (x[M, H, D], positions[M], theta) -> [M, H, D], in halves unless `pairs`

    `inputs`, `sums` and `results` declare what it rounds operands to, adds in and gives, where that
    is not `dtype`. It may raise NotImplementedError for a case that it does not support. It runs in
    a forked process, unless `isolate` is False or the device is not the CPU.
    """
    types = {"types": dtype, "inputs": inputs, "sums": sums, "results": results}
    flags = {name: _type_name(each) for name, each in types.items()} | {
        "ops": op,
        "pairs": pairs,
        "require_stable": require_stable or None,
        "model": model,
        "seed": seed,
        "budget": budget,
        "report": report,
    }
    return Report(run("audit", "-", flags_of(flags), _talker(function, device, isolate, timeout)))


@dataclass(frozen=True)
class Case:
    """A failure that an audit or a gate saved. docs/replay.md names the arrays."""

    path: Path
    facts: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    @property
    def arguments(self) -> tuple[Any, ...]:
        """Of an audit's case: what the NumPy kernel was called with."""
        scalars = [self.facts[name] for name in ("epsilon", "theta") if name in self.facts]
        return (*(self.arrays[each["name"]].copy() for each in self.facts["inputs"]), *scalars)

    def replay(
        self,
        function: Callable[..., Any],
        *,
        device: object = None,
        timeout: float = 20,
        isolate: bool | None = None,
    ) -> Report:
        """Runs an audit's case again. The report passes once the fault is mended."""
        talk = _talker(function, device, isolate, timeout)
        return Report(run("replay", self.path, ["--target=-"], talk))


def load_case(path: PathLike) -> Case:
    try:
        data = Path(path).read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:start])
        facts = json.loads(header.pop("__metadata__")["case"])
        arrays = {}
        for name, entry in header.items():
            kind = f"<{entry['dtype'][0].lower()}{int(entry['dtype'][1:]) // 8}"
            first, end = entry["data_offsets"]
            array = np.frombuffer(data[start + first : start + end], kind)
            arrays[name] = array.reshape(entry["shape"])
    except FileNotFoundError as error:
        raise Refusal("file-missing", f"{path} does not exist", "give a case's file") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        remedy = "give a file that a failing audit or gate saved"
        raise Refusal("case-invalid", f"{path} is not a whole replay case", remedy) from error
    return Case(Path(path), facts, arrays)
