# SPDX-License-Identifier: Apache-2.0
"""Source formats, written from their descriptions. They share no code with the program."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SCALARS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
STRING, ARRAY = 8, 9
READ_TYPES = {"F32": "f4", "F16": "f2", "BF16": "u2", "I8": "i1", "I64": "i8"}
WRITTEN_TYPES = {
    "f4": "F32",
    "f2": "F16",
    "u1": "U8",
    "i1": "I8",
    "i4": "I32",
    "u4": "U32",
    "i8": "I64",
}


def to_bf16(values: Array) -> Array:
    return np.asarray(values.astype("f4").view("u4") >> 16, "u2")


def from_bf16(bits: Array) -> Array:
    return np.asarray(bits.astype("u4") << 16).view("f4")


def read_safetensors(path: Path) -> dict[str, Array]:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            dtype = READ_TYPES[entry["dtype"]]
            values = np.frombuffer(data[start + begin : start + end], dtype).reshape(entry["shape"])
            tensors[name] = from_bf16(values) if dtype == "u2" else values.astype("f4")
    return tensors


def write_safetensors(path: Path, tensors: dict[str, Array]) -> None:
    header, data = {}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        dtype = WRITTEN_TYPES[values.dtype.str[1:]]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


class Gguf:
    """A file of float tensors. Keys are kept as the bytes of their type and value."""

    def __init__(self, path: Path) -> None:
        self.data, self.at = path.read_bytes(), 8
        tensor_count, key_count = self.take("QQ")
        self.keys: dict[str, bytes] = {}
        for _ in range(key_count):
            name, start = self.string(), self.at
            self.skip(self.take("I")[0])
            self.keys[name] = self.data[start : self.at]
        entries: list[tuple[Any, ...]] = [
            (self.string(), self.take("Q" * self.take("I")[0])[::-1], *self.take("IQ"))
            for _ in range(tensor_count)
        ]
        start = -(-self.at // 32) * 32
        self.tensors: dict[str, Array] = {
            name: np.frombuffer(
                self.data, ["f4", "f2"][kind], int(np.prod(shape)), start + offset
            ).reshape(shape)
            for name, shape, kind, offset in entries
        }
        # A tensor that is named here is written as this type and these bytes.
        self.blocks: dict[str, tuple[int, bytes]] = {}

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from("<" + layout, self.data, self.at)
        self.at += struct.calcsize("<" + layout)
        return values

    def string(self) -> str:
        return str(self.take(f"{self.take('Q')[0]}s")[0].decode())

    def skip(self, kind: int) -> None:
        if kind == ARRAY:
            element, count = self.take("IQ")
            for _ in range(count):
                self.skip(element)
        elif kind == STRING:
            self.string()
        else:
            self.take(SCALARS[kind])

    @staticmethod
    def encode(value: Any) -> tuple[int, bytes]:
        if isinstance(value, list):
            items = [Gguf.encode(item) for item in value]
            head = struct.pack("<IQ", items[0][0] if items else STRING, len(items))
            return ARRAY, head + b"".join(item[1] for item in items)
        if isinstance(value, str):
            return STRING, struct.pack("<Q", len(value)) + value.encode()
        kind = 7 if isinstance(value, bool) else 5
        return kind, struct.pack("<" + SCALARS[kind], value)

    def write(self, path: Path, more_keys: dict[str, Any]) -> Path:
        keys = dict(self.keys)
        for name, value in more_keys.items():
            kind, encoded = self.encode(value)
            keys[name] = struct.pack("<I", kind) + encoded
        head = b"GGUF" + struct.pack("<IQQ", 3, len(self.tensors), len(keys))
        head += b"".join(self.encode(name)[1] + value for name, value in keys.items())
        data = b""
        for name, values in self.tensors.items():
            layout = f"<I{values.ndim}QIQ"
            kind, stored = self.blocks.get(name, (0, values.astype("f4").tobytes()))
            head += self.encode(name)[1] + struct.pack(
                layout, values.ndim, *values.shape[::-1], kind, len(data)
            )
            data += stored + bytes(-len(stored) % 32)
        path.write_bytes(head + bytes(-len(head) % 32) + data)
        return path


def nibbles(codes: Array) -> bytes:
    flat = codes.ravel() & 15
    return bytes((flat[0::2] | flat[1::2] << 4).astype("u1").tobytes())


def q4nx_chunk(block: Array, kind: str, order: str) -> tuple[bytes, Array]:
    """Rounds 32 rows of one chunk's width, and gives its bytes and the values that they hold."""
    groups = block.reshape(32, -1, 32)
    low = (
        groups.min(2, keepdims=True) if kind in ("q4_1", "q4_k") else np.zeros_like(groups[..., :1])
    )
    extreme = np.take_along_axis(groups - low, abs(groups - low).argmax(2)[..., None], 2)
    steps = {"q4_1": 15, "q4_k": 15, "signed": -8, "signed_4608": -8}.get(kind, 127)
    d = from_bf16(to_bf16((abs(extreme) if steps == 127 else extreme) / steps))
    m = from_bf16(to_bf16(low))
    if kind == "q4_k":
        big_d, big_m = (
            from_bf16(to_bf16(x / 250)) for x in (d.max(1, keepdims=True), m.min(1, keepdims=True))
        )
        sc, mn = (
            np.round(x / np.where(big == 0, 1, big)).clip(0) for x, big in ((d, big_d), (m, big_m))
        )
        d, m = big_d * sc, big_m * mn
    span = {15: (0, 15), -8: (-8, 7), 127: (-127, 127)}[steps]
    codes = np.round((groups - m) / np.where(d == 0, 1, d)).clip(*span).astype("i4")
    values = (d * codes.astype("f4") + m).reshape(32, -1)
    codes = codes.reshape(32, -1)
    ordered = codes.T if order == "columns" else codes.reshape(2, 16, -1).transpose(0, 2, 1)
    scales, offsets = (to_bf16(x[..., 0].T).tobytes() for x in (d, m))
    if kind == "q4_k":
        small = b"".join(x[..., 0].T.astype("u1").tobytes() for x in (sc, mn))
        return small + nibbles(ordered) + to_bf16(big_d).tobytes() + to_bf16(
            big_m
        ).tobytes(), values
    whole = ordered.astype("i1").tobytes()
    return {
        "signed_4608": scales + nibbles(ordered),
        "q8": scales + whole,
        "q8_narrow": 2 * scales + whole + bytes(512),
    }.get(kind, scales + offsets + nibbles(ordered)), values


def q4nx_matrix(
    matrix: Array, kind: str, order: str, pad: tuple[int, int] = (32, 256)
) -> tuple[Array, Array]:
    """Gives the grid of chunks, and the matrix that it holds."""
    padded = np.pad(
        matrix, [(0, -size % step) for size, step in zip(matrix.shape, pad, strict=True)]
    )
    width = 128 if kind == "q8_narrow" else 256
    chunks = []
    for row in range(0, padded.shape[0], 32):
        for col in range(0, padded.shape[1], width):
            place = np.s_[row : row + 32, col : col + width]
            data, padded[place] = q4nx_chunk(padded[place], kind, order)
            chunks.append(np.frombuffer(data, "i1"))
    grid = np.stack(chunks).reshape(padded.shape[0] // 32, padded.shape[1] // width, -1)
    return grid, padded[: matrix.shape[0], : matrix.shape[1]]


def write_pb16i(stem: Path, matrix: Array) -> None:
    """Requires a ternary matrix with an fp16 scale for each 128 inputs."""
    rows, cols = matrix.shape
    scales = abs(matrix).reshape(rows, -1, 128).max(2).repeat(4, 1)
    exponents = np.frexp(scales)[1].min(1) - 11
    multipliers = np.ldexp(scales, -exponents[:, None]).astype("i2")
    tiles = b""
    for column, first, panel, core in np.ndindex(8, cols // 256, rows // 1024, 4):
        row = (4 * column + core) * rows // 32 + 32 * panel
        codes = np.sign(matrix[row : row + 32, 256 * first :][:, :256]).astype("i4")
        tiles += nibbles(codes.reshape(2, 16, 16, 16).transpose(2, 0, 3, 1))
        tiles += (
            multipliers[row : row + 32, 8 * first :][:, :8]
            .reshape(2, 16, 8)
            .transpose(0, 2, 1)
            .tobytes()
        )
    stem.with_suffix(".pb16i").write_bytes(tiles)
    stem.with_suffix(".ref").write_bytes(exponents.astype("i2").tobytes() + b"\1")
