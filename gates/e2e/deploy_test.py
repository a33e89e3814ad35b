# SPDX-License-Identifier: Apache-2.0
"""Exports on vendors' runtimes, and the openvino target. ci/vendors runs these."""

import importlib.util
import re
import sys

import numpy as np
import pytest
from conftest import Plangate

onnx = pytest.importorskip("onnx")
parser = pytest.importorskip("onnx.parser")
numpy_helper = onnx.numpy_helper

NETWORK = """<ir_version: 10, opset_import: ["": 21]>
g (float[1, 3, 16, 16] x) => (float[1, 32] y) {
  a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w1, b) r = Relu(a)
  p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)
  inner = Conv<pads = [1, 1, 1, 1]>(p, w2, b) s = Add(inner, p) t = Relu(s)
  g = GlobalAveragePool(t) f = Flatten(g) y = Gemm<transB = 1>(f, w3, b) }"""
SHAPES = {"w1": (32, 3, 3, 3), "w2": (32, 32, 3, 3), "w3": (32, 32), "b": (32,)}
MODULES = {"tosa": "conformance", "xnnpack": "executorch", "qnn": "onnxruntime_qnn"}


def needs(name):
    if not importlib.util.find_spec(MODULES.get(name, name)):
        pytest.skip(f"{name} is not installed")


@pytest.fixture
def plangate(tmp_path):
    own = Plangate(tmp_path / "cache")
    own.env["PLANGATE_PYTHON"] = sys.executable
    return own


@pytest.fixture
def experiment(plangate, tmp_path):
    def run(backend, scheme="W8-A8", *flags):
        needs(backend)
        rng, model = np.random.default_rng(0), parser.parse_model(NETWORK)
        for name, shape in SHAPES.items():
            weights = rng.uniform(-0.2, 0.2, shape).astype("f4")
            model.graph.initializer.append(numpy_helper.from_array(weights, name))
        onnx.save(model, tmp_path / "float.onnx")
        plangate("experiment", "create", tmp_path / "float.onnx", "-o", tmp_path / "exp")
        steps = f"steps: [graph_optimize, graph_quantize: {{scheme: {scheme}}}]"
        text = f"version: 1.0\n{steps}\nbackend: {backend}\nprofile: [OUTPUT_MODEL]"
        (tmp_path / "exp/run.yaml").write_text(text)
        return tmp_path / "exp/output", plangate("experiment", "run", tmp_path / "exp", *flags)

    return run


def deploy(plangate, pack, runtime, *flags, status=0):
    return plangate("gate", pack, "--only", "deploy", "--runtime", runtime, *flags, status=status)


@pytest.mark.parametrize(
    ("runtime", "scheme"),
    [
        *((runtime, "W8-A8") for runtime in ["onnxruntime", "openvino", "xnnpack", "tosa", "qnn"]),
        ("onnxruntime", "W8-A16"),
        ("onnxruntime", "W4-A8_dynamic"),
        ("tosa", "W8-A16"),
        ("xnnpack", "W8-A8_dynamic"),
        ("xnnpack", "W4-A8_dynamic"),
    ],
)
def test_an_export_passes_and_is_never_called_bit_exact(plangate, experiment, runtime, scheme):
    report = deploy(plangate, experiment(runtime, scheme)[0], runtime)
    figures = report["gates"][0]["figures"]["main"]
    assert figures["layers"] >= 3 and not report["bit_exact"]
    if runtime != "onnxruntime" or scheme != "W8-A8":
        in_floats = any(re.search("Conv|conv|mm", each) for each in figures["fallbacks"])
        assert in_floats == (runtime == "onnxruntime")


@pytest.mark.parametrize("runtime", ["onnxruntime", "tosa"])
@pytest.mark.parametrize(
    ("tensor", "change"),
    [("inner/zero_point", lambda z: z + 3), ("inner/weights", lambda w: w.swapaxes(0, 1))],
)
def test_a_planted_fault_is_found_at_its_layer(
    plangate, experiment, tmp_path, runtime, tensor, change
):
    pack, _ = experiment(runtime)
    plangate("export", pack, "--format", "onnx", "-o", tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    [found] = [each for each in model.graph.initializer if each.name == tensor]
    found.CopyFrom(
        numpy_helper.from_array(np.array(change(numpy_helper.to_array(found)), "i1"), tensor)
    )
    onnx.save(model, tmp_path / "m.onnx")
    report = deploy(plangate, pack, runtime, "--export", tmp_path / "m.onnx", status=1)
    [failure] = report["gates"][0]["failures"]
    assert failure["place"] == "main, layer inner"
    assert "saturate" not in failure["message"]


def test_openvinos_saturation_is_named(plangate, experiment):
    pack, _ = experiment("openvino")
    plangate.env["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    [failure] = deploy(plangate, pack, "openvino", status=1)["gates"][0]["failures"]
    assert "saturate at 16 bits" in failure["message"]


@pytest.mark.parametrize(
    ("kind", "backend", "mark"), [("tosa", "tosa", b"TOSA"), ("pte", "xnnpack", b"ET")]
)
def test_each_format_is_written(plangate, experiment, tmp_path, kind, backend, mark):
    plangate("export", experiment(backend)[0], "-o", tmp_path / f"m.{kind}")
    assert (tmp_path / f"m.{kind}").read_bytes()[4:].startswith(mark)


def test_mlia_profiles_an_ethos_u(experiment):
    needs("mlia")
    _, report = experiment("tosa", "W8-A8", "--method", "mlia", "--ethos-u", "ethos-u85-128")
    [row] = [row for row in report["profile"] if row["target"] == "ethos-u85-128"]
    assert row["basis"] == "modelled" and row["cycles"] > 1000 and row["sram_bytes"] > 0
    assert row["npu_operators"] > 0 == len(row["unsupported"])


def test_the_openvino_target_gives_the_oracles_bits(plangate):
    needs("openvino")
    assert plangate("gate", "fixture:tiny", "--target", "openvino:CPU")["bit_exact"]
    assert (
        plangate.refused("run", "fixture:tiny", "--ids", 1, "--target", "openvino:NONE")
        == "target-failed"
    )
