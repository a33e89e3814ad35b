# SPDX-License-Identifier: Apache-2.0
"""Parts of an ONNX export, and its form as steps from codes to codes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from protocol import RefusedError

REQUANTISE = "quantise the graph with `backend: tosa` or `backend: xnnpack` in run.yaml"


def attributes_of(node: Any) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def shape_of(info: Any) -> list[int]:
    return [dim.dim_value for dim in info.type.tensor_type.shape.dim]


def cut(model: Any, given: dict[str, Any], outputs: list[str]) -> tuple[Any, dict[str, Any]]:
    """The nodes from the given tensors to the outputs, and that part's inputs.

    Codes enter as the floats that they stand for, through their own quantiser. A runtime then
    chooses the kernel that it chooses for the whole model.
    """
    graph = model.graph
    declared = {info.name: info for info in [*graph.value_info, *graph.input, *graph.output]}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    quantisers = {node.output[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    inputs = {}
    for name, values in given.items():
        info = declared[name]
        if name in quantisers:
            source, *parameters = quantisers[name].input
            scale, zero = (numpy_helper.to_array(constants[each]) for each in parameters)
            inputs[source] = ((values - int(zero)) * scale).reshape(shape_of(info))
        else:
            dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
            inputs[name] = values.astype(dtype).reshape(shape_of(info))
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if node.output[0] in needed and node.output[0] not in inputs:
            nodes.append(node)
            needed.update(node.input)
    inputs = {name: x for name, x in inputs.items() if name in needed}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    kept = [tensor for name, tensor in constants.items() if name in needed]
    part = helper.make_graph(nodes[::-1], graph.name, ports, [declared[y] for y in outputs], kept)
    versions = {"opset_imports": model.opset_import, "ir_version": model.ir_version}
    return helper.make_model(part, **versions), inputs


@dataclass
class Codes:
    """A tensor of codes, as one step writes or reads it."""

    name: str
    shape: list[int]
    scale: float
    zero: Any  # A NumPy integer of the codes' type, or None for a dynamic scheme's floats.

    def encode(self, x: Any) -> Any:
        limits = np.iinfo(self.zero.dtype)
        steps = np.rint(x / np.float32(self.scale)) + int(self.zero)
        return steps.clip(limits.min, limits.max).astype(self.zero.dtype)

    def decode(self, x: Any) -> Any:
        return (x.astype(np.float32) - int(self.zero)) * np.float32(self.scale)

    def describe(self, port: str) -> dict[str, Any]:
        facts = {"name": port, "dtype": str(self.zero.dtype), "scale": self.scale}
        layout = "nhwc" if len(self.shape) == 4 else "as_exported"
        return facts | {"zero_point": int(self.zero), "layout": layout}


@dataclass
class Step:
    op: str  # ONNX's, and Identity for a step that only changes the scale.
    inputs: list[Codes]
    output: Codes
    relu: bool
    attributes: dict[str, Any] = field(default_factory=dict)
    weights: Any = None  # Codes, with a scale for each output.
    weight_scales: Any = None
    group: int = 0  # If it is set, weights are [outputs, inputs], with a scale for each group.
    bias: Any = None  # In float64.


class IntegerGraph:
    """Refuses an export in which any value lacks a scale."""

    def __init__(self, model: Any) -> None:
        graph = onnx.shape_inference.infer_shapes(model).graph
        infos = [*graph.value_info, *graph.input, *graph.output]
        self._shapes = {info.name: shape_of(info) for info in infos}
        self._constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self._makers = {node.output[0]: node for node in graph.node}
        self.inputs: dict[str, Codes] = {}
        self.outputs: dict[str, Codes] = {}
        self.steps: list[Step] = []
        self._find_steps(graph)

    def _find_steps(self, graph: Any) -> None:
        ports = [info.name for info in graph.input]
        for node in graph.node:
            if node.op_type == "QuantizeLinear" and node.input[0] in ports:
                self.inputs[node.input[0]] = self._codes(node.output[0], node)
            elif node.op_type == "QuantizeLinear":
                self.steps.append(self._step(node))
        written = {step.output.name: step.output for step in self.steps}
        self.outputs = {
            info.name: written.get(info.name) or self._read(info.name) for info in graph.output
        }

    def _codes(self, name: str, node: Any) -> Codes:
        scale, zero = (self._constants[each] for each in node.input[1:])
        return Codes(name, self._shapes[name], float(scale), zero[()])

    def _maker(self, name: str) -> Any:
        node = self._makers.get(name)
        return self._maker(node.input[0]) if node and node.op_type == "Identity" else node

    def _dequantiser(self, name: str) -> Any:
        node = self._maker(name)
        if not node or node.op_type != "DequantizeLinear" or len(node.input) != 3:
            raise RefusedError(
                "unsupported",
                f"{name} has no static scale, and this runtime has only integers",
                REQUANTISE,
            )
        return node

    def _read(self, name: str) -> Codes:
        node = self._dequantiser(name)
        return self._codes(node.input[0], node)

    def _step(self, quantiser: Any) -> Step:
        output = self._codes(quantiser.output[0], quantiser)
        name = quantiser.input[0]
        relu = self._maker(name).op_type == "Relu"
        name = self._maker(name).input[0] if relu else name
        node = self._maker(name)
        if not node or node.op_type == "DequantizeLinear":
            return Step("Identity", [self._read(name)], output, relu)
        operands = node.input[: 2 if node.op_type == "Add" else 1]
        step = Step(node.op_type, [self._read(each) for each in operands], output, relu)
        step.attributes = attributes_of(node)
        if node.op_type in ("Conv", "Gemm"):
            step.weights, step.weight_scales, _ = self._stored(node.input[1])
            if node.input[2] in self._constants:
                step.bias = self._constants[node.input[2]].astype(np.float64)
            else:
                counts, scales, _ = self._stored(node.input[2])
                step.bias = counts * scales.astype(np.float64)
        return step

    def _stored(self, name: str) -> list[Any]:
        return [self._constants[each] for each in self._dequantiser(name).input]


class DynamicGraph(IntegerGraph):
    """An export whose activations are floats, but at its edges. Each node is a step."""

    def _find_steps(self, graph: Any) -> None:
        self.inputs = {info.name: self._floats(info.name) for info in graph.input}
        known = set(self.inputs)
        for node in graph.node:
            if node.input[0] not in known:
                continue
            known.add(node.output[0])
            if node.op_type == "DequantizeLinear":
                source = self._codes(node.input[0], node)
                step = Step("Identity", [source], self._floats(node.output[0]), False)
            else:
                sources = [self._floats(name) for name in node.input if name in known]
                step = Step(
                    node.op_type, sources, self._floats(node.output[0]), node.op_type == "Relu"
                )
                step.attributes = attributes_of(node)
            if node.op_type == "QuantizeLinear":
                step.output = self._codes(node.output[0], node)
            if node.op_type in ("Conv", "Gemm"):
                self._take_weights(step, node)
            self.steps.append(step)
        written = {step.output.name: step.output for step in self.steps}
        self.outputs = {info.name: written[info.name] for info in graph.output}

    def _floats(self, name: str) -> Codes:
        return Codes(name, self._shapes[name], 0, None)

    def _take_weights(self, step: Step, node: Any) -> None:
        maker = self._makers.get(node.input[1])
        while maker and maker.op_type != "DequantizeLinear":
            maker = self._makers.get(maker.input[0])
        if not maker:
            raise RefusedError("unsupported", f"{node.name} has float weights", REQUANTISE)
        step.weights, step.weight_scales = (self._constants[name] for name in maker.input[:2])
        step.group = attributes_of(maker).get("block_size", 0)
        step.bias = self._constants[node.input[2]]
        if step.weight_scales.min() < 0 or (step.group and step.weights.max() > 7):
            raise RefusedError(
                "unsupported", f"XNNPACK cannot hold the scales of {node.name}", REQUANTISE
            )


def graph_for_xnnpack(model: Any) -> IntegerGraph:
    """A static product has a bias of codes, and a dynamic one has floats."""
    biases = {node.input[2] for node in model.graph.node if node.op_type in ("Conv", "Gemm")}
    stored = {tensor.name for tensor in model.graph.initializer}
    return IntegerGraph(model) if biases - stored else DynamicGraph(model)
