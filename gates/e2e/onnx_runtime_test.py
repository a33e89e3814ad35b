# SPDX-License-Identifier: Apache-2.0
"""ONNX files against ONNX's own node tests and ONNX Runtime. ci/vendors runs these."""

import json
import os
import re
import subprocess
import warnings
from collections import Counter

import numpy as np
import pytest
from formats import read_safetensors

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
parser = pytest.importorskip("onnx.parser")
numpy_helper = onnx.numpy_helper

HEADER = '<ir_version: 10, opset_import: ["": 21]>'


def infer(plangate, tmp_path, model, inputs):
    """Every output, or the name of the refusal."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, model := tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    flags = ["--input", tmp_path / "in.npz", "--output", tmp_path / "out", "--json"]
    done = subprocess.run(plangate.command("infer", model, *flags), capture_output=True)
    result = json.loads(done.stdout)
    if "refused" in result:
        return result["refused"]["name"]
    return [read_safetensors(tmp_path / "out")[each["name"]] for each in result["outputs"]]


def by_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def node_case(plangate, tmp_path, case):
    """The cases pass shapes and weights as inputs, so all but the first become initialisers."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    given, expected = case.data_sets[0]
    constant = model.graph.node[0].op_type in ("Range", "ConstantOfShape", "Sin", "Cos")
    inputs = {}
    for i, (info, value) in enumerate(zip(model.graph.input, given, strict=True)):
        if info.type.HasField("tensor_type"):
            array = as_array(value)
            if (
                i == 0
                and not constant
                and array.dtype.kind in "fiub"
                and array.dtype.isbuiltin == 1
            ):
                inputs[info.name] = array
            else:
                model.graph.initializer.append(numpy_helper.from_array(array, info.name))
    found = infer(plangate, tmp_path, model, inputs)
    if isinstance(found, str):
        return "refused"
    for ours, theirs in zip(found, map(as_array, expected), strict=True):
        exact = theirs.dtype.kind in "iub"
        tolerance = 0 if exact else 1e-2 if theirs.dtype.itemsize == 2 else 1e-3
        with np.errstate(over="ignore"):
            wanted = theirs.astype(np.float32)
        if ours.shape != wanted.shape or not np.allclose(
            ours, wanted, tolerance, tolerance / 1e3, True
        ):
            return "wrong"
    return "right"


def test_onnxs_node_tests_are_right_or_refused(plangate, tmp_path):
    from onnx.backend.test.case.node import collect_testcases

    listed = set(
        plangate.text("reference")
        .split("## Operators")[1]
        .replace(",", " ")
        .replace(".\n", " ")
        .split()
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]
    cases = [case for case in cases if case.model.graph.node[0].op_type in listed]
    # Until ONNX 1.22 these expect a code to wrap, where the operator saturates.
    cases = [case for case in cases if not re.match("test_qlinearmatmul_.D_int8", case.name)]
    outcomes = {case.name: node_case(plangate, tmp_path, case) for case in cases}
    counts = Counter(outcomes.values())
    print(
        counts,
        [name for name, outcome in outcomes.items() if outcome == "refused" and "cast" not in name],
    )
    assert [name for name, outcome in outcomes.items() if outcome == "wrong"] == []
    assert counts["right"] >= 0.9 * len(cases) > 500


# Each is the body of a graph from x, of int32[4, 6], to y.
INTEGERS = {
    "int32 wraps": """k = Constant<value = int32 {1103515245}>() z = Mul(x, k)
        m = Constant<value = int32 {-1000}>() w = Mod(z, m)""",
    "int8 wraps": "b = Cast<to = 3>(x) w = Add(b, b)",
    "a sum past 2^24": """k = Constant<value = int32 {4099}>() z = Mul(x, k) s = ReduceSum(z)
        w = Cast<to = 5>(s)""",
    "a running sum": """k = Constant<value = int32 {4099}>() z = Mul(x, k)
        a = Constant<value = int32 {1}>() s = CumSum(z, a) w = Cast<to = 4>(s)""",
    "a moved hash": """l = Cast<to = 7>(x) k = Constant<value_int = 6364136223846793005>()
        z = Mul(l, k) t = Transpose(z) c = Concat<axis = 0>(t, t) r = ReduceMax<keepdims = 0>(c)
        e = Sub(c, r) w = Cast<to = 2>(e)""",
    "near neighbours": """l = Cast<to = 7>(x) k = Constant<value_int = 1152921504606846977>()
        z = Add(l, k) w = Less(z, k)""",
    "a product": "t = Transpose(x) z = MatMul(x, t) w = Cast<to = 5>(z)",
    "a pad that crops its own padding": "p = Constant<value_ints = [0, 9, 0, -8]>() w = Pad(x, p)",
    "a slice back from before the start": """s = Constant<value_ints = [-9]>()
        e = Constant<value_ints = [-99]>() a = Constant<value_ints = [1]>()
        d = Constant<value_ints = [-1]>() w = Slice(x, s, e, a, d)""",
}


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_keep_their_widths(plangate, tmp_path, name):
    from onnx.reference import ReferenceEvaluator

    model = parser.parse_model(
        f"{HEADER} g (int32[4, 6] x) => (float[?, ?] y) {{ {INTEGERS[name]} y = Cast<to = 1>(w) }}"
    )
    inputs = {"x": np.random.default_rng(0).integers(-30000, 30000, (4, 6), np.int32)}
    [found] = infer(plangate, tmp_path, model, inputs)
    if "pad" in name:
        np.testing.assert_array_equal(found, np.zeros((4, 7)))
    else:
        reference = (
            by_onnxruntime(model, inputs)
            if "slice" in name
            else ReferenceEvaluator(model).run(None, inputs)
        )
        np.testing.assert_array_equal(found, reference[0])
    plangate("gate", tmp_path / "m.onnx", "--only", "math")
    plangate(
        "infer",
        tmp_path / "m.onnx",
        "--input",
        tmp_path / "in.npz",
        "--target",
        "oracle",
        "-o",
        tmp_path / "out",
    )
    np.testing.assert_array_equal(read_safetensors(tmp_path / "out")["output"], found)
    plangate("export", tmp_path / "m.onnx", "-o", tmp_path / "again.onnx")
    np.testing.assert_array_equal(
        by_onnxruntime(tmp_path / "again.onnx", {"x": inputs["x"].astype("i8")})[0], found
    )


def test_pow_and_tanh_are_right_at_their_edges(plangate, tmp_path):
    edges = np.float32([0, -0.0, 1e-30, -1e-6, 0.3, -1, 1, -8, 2.5, 1e20, np.inf, -np.inf, np.nan])
    text = """g (float[13, 1] x, float[13] e) => (float[?, ?] y, float[?, ?] t, float[?, ?] l)
        { y = Pow(x, e) t = Tanh(x) l = Log(x) }"""
    found = infer(
        plangate, tmp_path, parser.parse_model(HEADER + text), {"x": edges[:, None], "e": edges}
    )
    plangate("gate", tmp_path / "m.onnx", "--only", "forward")
    with np.errstate(all="ignore"):
        x = edges.astype("f8")[:, None]
        for ours, exact in zip(found, [x**x.T, np.tanh(x), np.log(x)], strict=True):
            np.testing.assert_allclose(ours, exact.astype("f4"), 2e-7)


NETWORK = """g (float[n, 3, 12, 12] x) => (float[n, 10] y) {
  a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1) r = Relu(a)
  c = Conv<pads = [1, 1, 1, 1]>(r, w2) s = Sigmoid(c)
  m = Mul(s, r) d = Add(m, r) j = Concat<axis = 1>(d, r) p = AveragePool<kernel_shape = [2, 2]>(j)
  g = GlobalAveragePool(p) f = Flatten(g)
  h = MatMul(f, w3) l = LeakyRelu(h) y = Gemm<transB = 1>(l, w4, b4) }"""
SHAPES = {
    "w1": (8, 3, 3, 3),
    "b1": (8,),
    "w2": (8, 8, 3, 3),
    "w3": (16, 300),
    "w4": (10, 300),
    "b4": (10,),
}


@pytest.mark.parametrize("form", ["QDQ", "QDQ of 16 bits", "QOperator", "dynamic"])
def test_each_form_that_onnxruntime_quantises_to(plangate, tmp_path, form):
    rng = np.random.default_rng(0)
    model = parser.parse_model(HEADER + NETWORK)
    for name, shape in SHAPES.items():
        model.graph.initializer.append(
            numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("f4"), name)
        )
    onnx.save(model, source := tmp_path / "float.onnx")
    inputs = {"x": rng.normal(size=(5, 3, 12, 12)).astype("f4")}
    samples = iter([inputs])
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    kinds, path = quantization.QuantType, tmp_path / "quantised.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=kinds.QUInt8)
    else:
        codes = kinds.QUInt16 if "16" in form else kinds.QUInt8
        layout = quantization.QuantFormat.from_string(form.split()[0])
        quantization.quantize_static(
            source, path, reader, layout, per_channel=True, reduce_range=True, activation_type=codes
        )
    [found], [expected] = infer(plangate, tmp_path, path, inputs), by_onnxruntime(path, inputs)
    assert abs(found - expected).max() <= 1.01 * np.ptp(expected) / 255
    if form in ("QDQ", "QOperator"):
        values = plangate("plan", path, "--shape", "n=1")["components"][0]["values"]
        scales = {
            float(numpy_helper.to_array(each).flat[0]) for each in onnx.load(path).graph.initializer
        }
        kept = [np.float32(value["scale"]) for value in values if "scale" in value]
        assert len(kept) > 10 and scales >= set(map(float, kept))


@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_minilm_matches(plangate, tmp_path, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    except OSError:
        pytest.skip("the model cannot be downloaded")
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 24))
    mask = (np.arange(24) < [[24], [17]]).astype("i8")
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    [found], [expected] = infer(plangate, tmp_path, path, inputs), by_onnxruntime(path, inputs)
    snr = 10 * np.log10((expected**2).sum() / ((found - expected) ** 2).sum())
    print(name, abs(found - expected).max(), snr)
    assert abs(found - expected).max() < 1e-4 if name == "model" else snr > 20
