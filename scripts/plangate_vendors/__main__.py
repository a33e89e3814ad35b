# SPDX-License-Identifier: Apache-2.0
"""Runs vendors' tools on plangate's ONNX export. docs/deploying.md says when it is started."""

import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

from protocol import RefusedError, say

# What each of the Python package's extras must bring.
MODULES = {
    "onnxruntime": ["onnxruntime"],
    "openvino": ["openvino"],
    "qnn": ["onnxruntime", "onnxruntime_qnn"],
    "xnnpack": ["executorch", "torch", "torchao"],
    "tosa": ["conformance"],
    "mlia": ["conformance", "ethosu", "mlia"],
}


def require(extra: str) -> None:
    missing = [name for name in ["onnx", *MODULES[extra]] if not importlib.util.find_spec(name)]
    if missing:
        raise RefusedError(
            "missing",
            f"{sys.executable} lacks what {extra} needs: {', '.join(missing)}",
            f"run `pip install 'plangate[{extra}]'`, and name that Python in PLANGATE_PYTHON",
        )


def find(extra: str, npu: str = "") -> dict[str, Any]:
    require(extra)
    if npu:
        from ethos_u import check_name

        check_name(npu)
    return {}


def convert(kind: str, folder: str) -> dict[str, Any]:
    require("tosa" if kind == "tosa" else "xnnpack")
    import onnx
    from graphs import IntegerGraph, graph_for_xnnpack

    model = onnx.load(Path(folder, "model.onnx"))
    if kind == "pte":
        from to_pte import to_pte

        Path(folder, "converted").write_bytes(to_pte(graph_for_xnnpack(model)).buffer)
        return {}
    from to_tosa import to_tosa

    graph = IntegerGraph(model)
    to_tosa(graph, Path(folder)).rename(Path(folder, "converted"))
    return {
        "inputs": [graph.inputs[name].describe(name) for name in graph.inputs],
        "outputs": [graph.outputs[name].describe(name) for name in graph.outputs],
    }


def profile(npu: str, folder: str) -> dict[str, Any]:
    require("mlia")
    import onnx
    from ethos_u import figures
    from graphs import IntegerGraph
    from to_tosa import to_tosa

    say(doing=f"profiling for {npu}")
    return figures(to_tosa(IntegerGraph(onnx.load(Path(folder, "model.onnx"))), Path(folder)), npu)


def run(name: str, folder: str) -> dict[str, Any]:
    """Runs each part of the model that jobs.json names. The facts are those of the last."""
    require(name)
    import numpy as np
    import onnx
    from graphs import cut
    from runtimes import RUNTIMES

    facts: dict[str, Any] = {}
    model = onnx.load(Path(folder, "model.onnx"))
    for number, job in enumerate(json.loads(Path(folder, "jobs.json").read_text())):
        work = f"{name}, on {job['name']},"
        say(doing=work)
        try:
            given = {name: np.load(Path(folder, file)) for name, file in job["inputs"].items()}
            part, inputs = cut(model, given, job["outputs"])
            outputs, facts = RUNTIMES[name](part, inputs, Path(folder))
        except RefusedError:
            raise
        except Exception as error:
            raise RefusedError(
                "failed", f"{work} raised {error!r}", "see the runtime's manual"
            ) from error
        for i, output in enumerate(outputs):
            np.save(Path(folder, f"out{number}.{i}.npy"), np.asarray(output, np.float32))
    return facts


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # OpenVINO takes a stub of its own when its telemetry cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    commands: dict[str, Any] = {"find": find, "convert": convert, "profile": profile, "run": run}
    try:
        say(result=commands[sys.argv[1]](*sys.argv[2:]))
    except RefusedError as refusal:
        say(**refusal.line)


main()
