# SPDX-License-Identifier: Apache-2.0
"""Calls a Python function on one of the audit's cases. docs/audit.md has the protocol."""

import io
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_GUARD_BYTES = 4096
_GUARD = 0xFF  # NaN in every float type.
_NUMBERS = ("float32", "float16", "int8", "int32")


@dataclass(frozen=True)
class Request:
    op: str
    scalar: float
    threads: int
    inputs: list[tuple[str, tuple[int, ...], bytes]]  # Each one's type, shape and bytes.


def requests_on(
    reader: io.BufferedIOBase, writer: io.BufferedIOBase, name: str, sets_threads: bool
) -> Iterator[Request]:
    """Greets the program, and then gives each case. The caller writes the reply."""
    writer.write(b"plangate-audit 1\n" + reply(name) + b"\n" + reply("threads" * sets_threads))
    writer.flush()
    while line := reader.readline():
        _, op, _, _, scalar, _, threads, count = line.decode().split()
        inputs = []
        for _ in range(int(count)):
            kind, size, *shape = reader.readline().decode().split()
            inputs.append((kind, tuple(map(int, shape)), reader.read(int(size))))
        yield Request(op, float(scalar), int(threads), inputs)
        writer.flush()


def reply(text: str) -> bytes:
    return " ".join(text[:2000].splitlines()).encode(errors="replace") + b"\n"


def _as_numpy(kind: str, shape: tuple[int, ...], data: bytes) -> NDArray[Any]:
    if kind == "bfloat16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view("f4").reshape(shape)
    if kind in _NUMBERS:
        return np.frombuffer(data, kind).reshape(shape)
    return np.frombuffer(data, np.uint8).reshape(shape[0], -1)


class Kernel:
    """With a device, the function takes and gives PyTorch's tensors."""

    def __init__(self, function: Callable[..., Any], device: object) -> None:
        self.function, self.device = function, device
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self._arenas: dict[int, NDArray[np.uint8]] = {}

    def _guarded(self, index: int, array: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """A copy between guard bytes, and all of those bytes. Its address never changes."""
        size = array.nbytes + 2 * _GUARD_BYTES
        if index not in self._arenas or self._arenas[index].size < size:
            arena = np.empty(max(size, 1 << 24) + 64, np.uint8)
            self._arenas[index] = arena[-arena.ctypes.data % 64 :]
        room = self._arenas[index][:size]
        room[:_GUARD_BYTES] = room[-_GUARD_BYTES:] = _GUARD
        copy = room[_GUARD_BYTES:-_GUARD_BYTES].view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy, room

    def _call_torch(self, request: Request, arrays: list[NDArray[Any]], *scalar: float) -> Any:
        import torch

        tensors = [
            torch.from_numpy(array).to(self.device, torch.bfloat16 if kind == "bfloat16" else None)
            for array, (kind, _, _) in zip(arrays, request.inputs, strict=True)
        ]
        usual = torch.get_num_threads()
        if request.threads:
            torch.set_num_threads(request.threads)
        try:
            with torch.no_grad():
                result = self.function(*tensors, *scalar)
        finally:
            if request.threads:
                torch.set_num_threads(usual)
        for array, tensor in zip(arrays, tensors, strict=True):
            torch.from_numpy(array).copy_(tensor)  # So that a change on the device shows.
        return result

    def _done(self, result: Any) -> bytes:
        if hasattr(result, "detach"):
            import torch

            kind = str(result.dtype).removeprefix("torch.")
            flat = result.detach().cpu().contiguous().reshape(-1)
            data: bytes = flat.view(torch.uint8).numpy().tobytes()
        elif hasattr(result, "__array__"):
            result = np.asarray(result)
            kind, data = result.dtype.name, result.astype(result.dtype.newbyteorder("=")).tobytes()
        else:
            return reply(f"done {type(result).__name__} 0")
        return reply(f"done {kind} {len(data)} {' '.join(map(str, result.shape))}") + data

    def answer(self, request: Request) -> bytes:
        placed = [self._guarded(i, _as_numpy(*each)) for i, each in enumerate(request.inputs)]
        arrays = [array for array, _ in placed]
        before = [room.tobytes() for _, room in placed]
        scalar = [request.scalar] if request.op in ("rms_norm", "rope") else []
        try:
            if self.device is None:
                done = self._done(self.function(*arrays, *scalar))
            else:
                done = self._done(self._call_torch(request, arrays, *scalar))
        except NotImplementedError as error:
            return reply(f"unsupported {str(error) or 'it raised NotImplementedError'}")
        except BaseException as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return reply(
                f"raised {type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"
            )
        for index, (_, room) in enumerate(placed):
            if room.tobytes() != before[index]:
                return reply(f"changed input {index}, or the memory beside it")
        return done
