# SPDX-License-Identifier: Apache-2.0
"""An integer graph as TOSA 1.0, written as MLIR for tosa-translate. Four axes are held as NHWC."""

import math
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from graphs import Codes, IntegerGraph, Step
from protocol import RefusedError

NHWC = [0, 2, 3, 1]
NCHW = [0, 3, 1, 2]
NANS = "nan_mode = #tosa.nan_mode<PROPAGATE>"


@dataclass
class Value:
    name: str
    shape: list[int]
    bits: int

    @property
    def type(self) -> str:
        return f"tensor<{''.join(f'{extent}x' for extent in self.shape)}i{self.bits}>"


def held_shape(codes: Codes) -> list[int]:
    return [codes.shape[i] for i in NHWC] if len(codes.shape) == 4 else codes.shape


def bits_of(codes: Codes) -> int:
    return int(8 * codes.zero.itemsize)


def array(values: list[int], bits: int = 64) -> str:
    return f"array<i{bits}: {', '.join(map(str, values))}>"


def fixed_point(ratio: float, bits: int) -> tuple[int, int]:
    """A multiplier of that many bits, and a right shift."""
    shift = min(bits - 1 - math.frexp(ratio)[1], 62)
    return min(round(ratio * 2**shift), 2 ** (bits - 1) - 1), shift


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def emit(self, op: str, operands: list[tuple[str, str]], settings: str, result: str) -> str:
        name = f"%{len(self.lines)}"
        names, types = (", ".join(each[i] for each in operands) for i in (0, 1))
        properties = f" <{{{settings}}}>" if settings else ""
        self.lines.append(f'{name} = "tosa.{op}"({names}){properties} : ({types}) -> {result}')
        return name

    def op(self, op: str, inputs: list[Value], settings: str, shape: list[int], bits: int) -> Value:
        result = Value("", shape, bits)
        result.name = self.emit(op, [(x.name, x.type) for x in inputs], settings, result.type)
        return result

    def constant(self, values: Any, bits: int) -> Value:
        values = np.atleast_1d(values)
        text = f'"0x{values.astype(np.int8).tobytes().hex()}"' if bits == 8 else values.tolist()
        shape = list(values.shape)
        return self.op(
            "const", [], f"values = dense<{text}> : {Value('', shape, bits).type}", shape, bits
        )

    def with_shapes(self, op: str, x: Value, lists: list[list[int]], shape: list[int]) -> Value:
        operands = [(x.name, x.type)]
        for each in lists:
            kind = f"!tosa.shape<{len(each)}>"
            settings = f"values = dense<{each}> : tensor<{len(each)}xindex>"
            operands.append((self.emit("const_shape", [], settings, kind), kind))
        result = Value("", shape, x.bits)
        result.name = self.emit(op, operands, "", result.type)
        return result

    def reshape(self, x: Value, shape: list[int]) -> Value:
        return x if shape == x.shape else self.with_shapes("reshape", x, [shape], shape)

    def transpose(self, x: Value, order: list[int]) -> Value:
        shape = [x.shape[axis] for axis in order]
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.op("transpose", [x], f"perms = {array(order, 32)}", shape, x.bits)

    def rescale(self, x: Value, zero: int, ratios: Any, to_zero: int, bits: int) -> Value:
        width = 16 if x.bits == 48 else 32
        multipliers, shifts = zip(
            *(fixed_point(float(r), width) for r in np.atleast_1d(ratios)), strict=True
        )
        inputs = [x, self.constant(multipliers, width), self.constant(shifts, 8)]
        inputs += [self.constant(zero, x.bits), self.constant(to_zero, bits)]
        settings = (
            f"scale32 = {str(width == 32).lower()}, per_channel = {str(len(shifts) > 1).lower()}, "
            "rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, "
            "input_unsigned = false, output_unsigned = false"
        )
        return self.op("rescale", inputs, settings, x.shape, bits)

    def window(self, x: Value, step: Step) -> tuple[Value, str]:
        """TOSA's windows end just where the padded input does, so the rest is cut off first."""
        given = step.attributes
        kept, pads = list(x.shape), []
        for i in (0, 1):
            reach = (given["kernel_shape"][i] - 1) * given.get("dilations", [1, 1])[i] + 1
            end = (step.output.shape[i + 2] - 1) * given["strides"][i] + reach - given["pads"][i]
            pads += [given["pads"][i], max(end - x.shape[i + 1], 0)]
            kept[i + 1] = min(end, x.shape[i + 1])
        if kept != x.shape:
            x = self.with_shapes("slice", x, [[0] * 4, kept], kept)
        return x, f"pad = {array(pads)}, stride = {array(given['strides'])}"

    def convolve(self, op: str, x: Value, step: Step, weights: Any, bias: Any) -> Value:
        x, window = self.window(x, step)
        bits = 32 if x.bits == 8 else 48
        if not np.all(abs(bias) < 2 ** (31 if bits == 32 else 39)):
            raise RefusedError(
                "unsupported",
                f"a bias of {step.output.name} is too large for its sums",
                "quantise the graph with `backend: tosa` in run.yaml",
            )
        inputs = [x, self.constant(weights, 8), self.constant(bias.astype(np.int64), bits)]
        inputs += [self.constant(int(step.inputs[0].zero), x.bits), self.constant(0, 8)]
        dilation = array(step.attributes.get("dilations", [1, 1]))
        settings = f"{window}, dilation = {dilation}, acc_type = i{bits}"
        return self.op(op, inputs, settings, held_shape(step.output), bits)

    def product(self, x: Value, step: Step) -> tuple[Value, Any]:
        scales = step.weight_scales.astype(np.float64) * step.inputs[0].scale
        bias = np.rint(step.bias / scales)
        if step.op == "Conv":
            return self.convolve("conv2d", x, step, step.weights.transpose(NHWC), bias), scales
        rows, outputs = step.output.shape
        as_image = Codes(
            step.output.name, [1, outputs, rows, 1], step.output.scale, step.output.zero
        )
        window = {"kernel_shape": [1, 1], "strides": [1, 1], "pads": [0] * 4}
        x = self.reshape(x, [1, rows, 1, x.shape[1]])
        own = Step("Conv", step.inputs, as_image, step.relu, window)
        return self.convolve("conv2d", x, own, step.weights[:, None, None, :], bias), scales

    def mean(self, x: Value, step: Step) -> tuple[Value, Any]:
        """A sum by weights of one, as TOSA's own average rounds to its input's scale."""
        given = step.attributes
        if given.get("ceil_mode") or (any(given["pads"]) and not given.get("count_include_pad")):
            raise RefusedError(
                "unsupported",
                f"the windows of {step.output.name} differ in size",
                "count the padding in that average, and round its size down",
            )
        ones = np.ones([*given["kernel_shape"], x.shape[3], 1])
        sums = self.convolve("depthwise_conv2d", x, step, ones, np.zeros(x.shape[3]))
        return sums, step.inputs[0].scale / math.prod(given["kernel_shape"])

    def add(self, xs: list[Value], step: Step) -> tuple[Value, Any]:
        scale = max(each.scale for each in step.inputs) / 2 ** (19 if xs[0].bits == 8 else 13)
        pairs = zip(xs, step.inputs, strict=True)
        wide = [self.rescale(x, int(own.zero), own.scale / scale, 0, 32) for x, own in pairs]
        return self.op("add", wide, "", xs[0].shape, 32), scale

    def move(self, x: Value, step: Step) -> Value:
        if step.op == "MaxPool":
            x, window = self.window(x, step)
            settings = f"{window}, kernel = {array(step.attributes['kernel_shape'])}, {NANS}"
            return self.op("max_pool2d", [x], settings, held_shape(step.output), x.bits)
        if step.op == "Identity":
            return x
        x = self.transpose(x, NCHW) if len(x.shape) == 4 else x
        if step.op == "Transpose":
            x = self.transpose(x, step.attributes["perm"])
        x = self.reshape(x, step.output.shape)
        return self.transpose(x, NHWC) if len(x.shape) == 4 else x

    def step(self, xs: list[Value], step: Step) -> Value:
        source, to = step.inputs[0], step.output
        zero = 0
        if step.op in ("Conv", "Gemm"):
            y, scale = self.product(xs[0], step)
        elif step.op == "AveragePool":
            y, scale = self.mean(xs[0], step)
        elif step.op == "Add":
            y, scale = self.add(xs, step)
        else:
            y, scale, zero = self.move(xs[0], step), source.scale, int(source.zero)
        bits = bits_of(to)
        if y.bits != bits or zero != to.zero or scale != to.scale:
            y = self.rescale(y, zero, scale / to.scale, int(to.zero), bits)
        if step.relu and to.zero != -(2 ** (bits - 1)):
            limits = f"min_val = {to.zero} : i{bits}, max_val = {2 ** (bits - 1) - 1} : i{bits}"
            y = self.op("clamp", [y], f"{limits}, {NANS}", y.shape, bits)
        return self.reshape(y, held_shape(to))


def to_tosa(graph: IntegerGraph, folder: Path) -> Path:
    writer = Writer()
    inputs = [
        Value(f"%arg{i}", held_shape(codes), bits_of(codes))
        for i, codes in enumerate(graph.inputs.values())
    ]
    values = {codes.name: x for codes, x in zip(graph.inputs.values(), inputs, strict=True)}
    for step in graph.steps:
        values[step.output.name] = writer.step([values[each.name] for each in step.inputs], step)
    outputs = [values[codes.name] for codes in graph.outputs.values()]
    outputs = [
        writer.op("identity", [y], "", y.shape, y.bits) if y in inputs else y for y in outputs
    ]
    types = ", ".join(y.type for y in outputs)
    lines = [
        f"func.func @main({', '.join(f'{x.name}: {x.type}' for x in inputs)}) -> ({types}) {{",
        *writer.lines,
        f"return {', '.join(y.name for y in outputs)} : {types}",
        "}",
    ]
    (folder / "model.mlir").write_text("\n".join(lines))
    path = folder / "model.tosa"
    subprocess.run(["tosa-translate", "--serialize", folder / "model.mlir", "-o", path], check=True)
    return path
