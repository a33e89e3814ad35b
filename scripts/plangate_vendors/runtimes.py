# SPDX-License-Identifier: Apache-2.0
"""Each runs an ONNX model, and gives its outputs, its version and what it ran in float."""

import subprocess
from collections import Counter
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from graphs import IntegerGraph, graph_for_xnnpack

Answer = tuple[list[Any], dict[str, Any]]
# These do no arithmetic of their own.
MOVES = {"QuantizeLinear", "DequantizeLinear", "Transpose", "Reshape", "Identity", "MaxPool"}


def facts(package: str, fallbacks: Iterable[str]) -> dict[str, Any]:
    counted = [f"{count} {name}" for name, count in sorted(Counter(fallbacks).items())]
    return {"runtime": f"{package} {version(package)}", "fallbacks": counted}


def on_onnxruntime(model: Any, inputs: dict[str, Any], folder: Path) -> Answer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    # Otherwise its int8 products saturate on a processor with no VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    ops = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    floats = [op for op in ops if not op.startswith("Q") and op.removeprefix("Nhwc") not in MOVES]
    return session.run(None, inputs), facts("onnxruntime", floats)


def on_qnn(model: Any, inputs: dict[str, Any], folder: Path) -> Answer:
    import onnxruntime
    import onnxruntime_qnn as qnn

    name = "QNNExecutionProvider"
    if not any(each.ep_name == name for each in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(name, qnn.get_library_path())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == name]
    options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path()})
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name != name]
    ops = [node.op_type for part in parts for node in part.get_nodes()]
    return session.run(None, inputs), facts(
        "onnxruntime-qnn", (op for op in ops if op not in MOVES)
    )


def on_openvino(model: Any, inputs: dict[str, Any], folder: Path) -> Answer:
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
    kinds = [
        (each["layerType"].astype(str), each["runtimePrecision"].astype(str)) for each in layers
    ]
    moves = {
        "Input",
        "Output",
        "Const",
        "Reorder",
        "Reshape",
        "Transpose",
        "Convert",
        "FakeQuantize",
    }
    floats = [kind for kind, precision in kinds if "f" in precision and kind not in moves]
    return list(compiled(list(inputs.values())).to_tuple()), facts("openvino", floats)


def gives_codes(model: Any) -> list[bool]:
    return [
        info.type.tensor_type.elem_type != onnx.TensorProto.FLOAT for info in model.graph.output
    ]


def on_xnnpack(model: Any, inputs: dict[str, Any], folder: Path) -> Answer:
    import torch
    from executorch.runtime import Runtime
    from to_pte import to_pte

    graph = graph_for_xnnpack(model)
    program = to_pte(graph)
    method = Runtime.get().load_program(program.buffer).load_method("forward")
    given = [torch.tensor(inputs[name]) for name in graph.inputs]
    outputs = [y.numpy() for y in method.execute(given)]
    portable = [op.name for op in program.executorch_program.execution_plan[0].operators]
    # It has no pool that averages codes.
    floats = [
        step.op
        for step in graph.steps
        if step.op == "AveragePool" or (step.op == "Add" and step.output.zero is None)
    ]
    ports = zip(gives_codes(model), graph.outputs.values(), outputs, strict=True)
    return [codes.encode(y) if coded else y for coded, codes, y in ports], facts(
        "executorch", portable + floats
    )


def on_tosa(model: Any, inputs: dict[str, Any], folder: Path) -> Answer:
    from to_tosa import NCHW, NHWC, to_tosa

    graph = IntegerGraph(model)
    command: list[Any] = ["tosa_reference_model", "--tosa_file", to_tosa(graph, folder).name]
    for i, (name, codes) in enumerate(graph.inputs.items()):
        x = codes.encode(inputs[name])
        np.save(
            folder / f"TosaInput_{i}.npy",
            np.ascontiguousarray(x.transpose(NHWC) if x.ndim == 4 else x),
        )
    for flag, stem, count in [
        ("ifm", "TosaInput", len(graph.inputs)),
        ("ofm", "TosaOutput", len(graph.outputs)),
    ]:
        names = [f"{stem}_{i}" for i in range(count)]
        command += [
            f"--{flag}_name",
            ",".join(names),
            f"--{flag}_file",
            ",".join(f"{n}.npy" for n in names),
        ]
    subprocess.run(command, check=True, cwd=folder)
    outputs = []
    for i, (codes, coded) in enumerate(
        zip(graph.outputs.values(), gives_codes(model), strict=True)
    ):
        y = np.load(folder / f"TosaOutput_{i}.npy").astype(codes.zero.dtype)
        y = y.transpose(NCHW) if y.ndim == 4 else y
        outputs.append(y if coded else codes.decode(y))
    return outputs, facts("tosa-tools", [])


RUNTIMES: dict[str, Callable[[Any, dict[str, Any], Path], Answer]] = {
    "onnxruntime": on_onnxruntime,
    "openvino": on_openvino,
    "qnn": on_qnn,
    "tosa": on_tosa,
    "xnnpack": on_xnnpack,
}
