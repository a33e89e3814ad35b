# SPDX-License-Identifier: Apache-2.0
"""A quantised graph as an ExecuTorch program for XNNPACK. Its inputs and outputs are float32."""

from typing import Any

import executorch.exir as exir
import torch
import torch.ao.quantization.fx._decomposed  # Registers the quantising ops.
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from graphs import Codes, DynamicGraph, IntegerGraph, Step
from protocol import RefusedError
from torch.nn import functional

QUANTISED = torch.ops.quantized_decomposed


def encoded(x: Any, codes: Codes) -> Any:
    return QUANTISED.quantize_per_tensor(x, codes.scale, int(codes.zero), -128, 127, torch.int8)


def decoded(x: Any, codes: Codes) -> Any:
    return QUANTISED.dequantize_per_tensor(x, codes.scale, int(codes.zero), -128, 127, torch.int8)


def unchanged(x: Any, codes: Codes) -> Any:
    return x


def rounded_by_range(x: Any) -> Any:
    scale, zero = QUANTISED.choose_qparams.tensor(x, -128, 127, 2**-100, torch.int8)
    codes = QUANTISED.quantize_per_tensor.tensor(x, scale, zero, -128, 127, torch.int8)
    return QUANTISED.dequantize_per_tensor.tensor(codes, scale, zero, -128, 127, torch.int8)


def windows(x: Any, step: Step) -> Any:
    """Each window of a convolution as a row, since only a linear layer has weights in groups."""
    given, (_, _, height, width) = step.attributes, step.output.shape
    top, left, bottom, right = given["pads"]
    (down, across), gaps = given["strides"], given.get("dilations", [1, 1])
    x = functional.pad(x.permute(0, 2, 3, 1), (0, 0, left, right, top, bottom))
    rows = [x[:, i * gaps[0] :: down][:, :height] for i in range(given["kernel_shape"][0])]
    columns = range(given["kernel_shape"][1])
    return torch.cat(
        [y[:, :, j * gaps[1] :: across][:, :, :width] for y in rows for j in columns], 3
    )


class Program(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, graph: IntegerGraph) -> None:
        super().__init__()
        self.source = graph
        for i, step in enumerate(graph.steps):
            if step.weights is None:
                continue
            weights, scales = torch.tensor(step.weights), torch.tensor(step.weight_scales)
            if step.group:
                # XNNPACK takes only whole groups, and no scale of zero.
                weights = functional.pad(weights, (0, -weights.shape[1] % step.group))
                scales = scales.clamp(min=2**-100)
            self.register_buffer(f"weights{i}", weights)
            self.register_buffer(f"scales{i}", scales)
            self.register_buffer(f"zeros{i}", torch.zeros(scales.shape, dtype=torch.int8))
            self.register_buffer(f"bias{i}", torch.tensor(step.bias, dtype=torch.float32))

    def product(self, x: Any, step: Step, i: int, padding: list[int]) -> Any:
        stored = [getattr(self, f"{name}{i}") for name in ("weights", "scales", "zeros")]
        bias, given = getattr(self, f"bias{i}"), step.attributes
        if step.group:
            weights = QUANTISED.dequantize_per_channel_group(
                *stored, -8, 7, torch.int8, step.group, torch.float32
            )
            x = windows(x, step) if step.op == "Conv" else x
            if x.shape[-1] != weights.shape[1]:
                x = functional.pad(x, (0, weights.shape[1] - x.shape[-1]))
            y = functional.linear(rounded_by_range(x), weights, bias)
            return y.permute(0, 3, 1, 2) if step.op == "Conv" else y
        weights = QUANTISED.dequantize_per_channel(*stored, 0, -127, 127, torch.int8)
        x = rounded_by_range(x) if step.inputs[0].zero is None else x
        if step.op == "Gemm":
            return functional.linear(x, weights, bias)
        return functional.conv2d(
            x, weights, bias, given["strides"], padding, given.get("dilations", 1)
        )

    def compute(self, xs: list[Any], step: Step, i: int) -> Any:
        x, given = xs[0], step.attributes
        pads = given.get("pads", [0] * 4)
        if pads[:2] != pads[2:]:
            raise RefusedError(
                "unsupported", f"{step.output.name} pads its two ends unequally", "pad them alike"
            )
        window = [given.get("kernel_shape"), given.get("strides"), pads[:2]]
        rounds_up = bool(given.get("ceil_mode"))
        if step.weights is not None:
            return self.product(x, step, i, pads[:2])
        if step.op == "MaxPool":
            return functional.max_pool2d(x, *window, given.get("dilations", 1), rounds_up)
        if step.op == "AveragePool":
            return functional.avg_pool2d(
                x, *window, rounds_up, bool(given.get("count_include_pad"))
            )
        if step.op == "Transpose":
            return x.permute(given["perm"])
        return (
            x + xs[1]
            if step.op == "Add"
            else x.reshape(step.output.shape)
            if step.op == "Reshape"
            else x
        )

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        # A dynamic graph's edges stay in float, since XNNPACK quantises its inputs itself.
        static = not isinstance(self.source, DynamicGraph)
        encode, decode = (encoded, decoded) if static else (unchanged, unchanged)
        ports = zip(self.source.inputs.values(), inputs, strict=True)
        values = {codes.name: encode(x, codes) for codes, x in ports}
        for i, step in enumerate(self.source.steps):
            y = self.compute([decode(values[each.name], each) for each in step.inputs], step, i)
            values[step.output.name] = encode(y.relu() if step.relu else y, step.output)
        return tuple(decode(values[codes.name], codes) for codes in self.source.outputs.values())


def to_pte(graph: IntegerGraph) -> Any:
    every = [*graph.inputs.values(), *(step.output for step in graph.steps)]
    if any(codes.zero is not None and codes.zero.itemsize != 1 for codes in every):
        raise RefusedError("unsupported", "XNNPACK has no 16-bit codes", "quantise at W8-A8")
    samples = tuple(torch.zeros(codes.shape) for codes in graph.inputs.values())
    return exir.to_edge_transform_and_lower(
        torch.export.export(Program(graph).eval(), samples),
        partitioner=[XnnpackPartitioner()],
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
    ).to_executorch()
