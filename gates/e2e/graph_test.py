# SPDX-License-Identifier: Apache-2.0
"""Exported graphs: importing, quantising, targets and edges. None of these needs PyTorch."""

import json
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from conftest import ROOT
from formats import read_safetensors, write_safetensors
from PIL import Image, PngImagePlugin

SAMPLES = ROOT / "fixtures/graphs"
INPUT = SAMPLES / "small.safetensors"
PACK = SAMPLES / "v1"


@pytest.fixture
def infer(plangate, tmp_path):
    def run(model, *flags, given=INPUT, config=None):
        if config is not None:
            (tmp_path / "config.yaml").write_text(config)
            flags = (*flags, "--config", tmp_path / "config.yaml")
        result = plangate("infer", model, "--input", given, "--output", tmp_path / "out", *flags)
        tensors = read_safetensors(tmp_path / "out")
        return [tensors[each["name"]] for each in result["outputs"]], result

    return run


@pytest.fixture
def quantise(plangate, tmp_path):
    def run(model, settings, *flags, rest=""):
        folder = tmp_path / "exp"
        plangate("experiment", "create", model, "-o", folder, *flags)
        steps = f"steps: [graph_optimize, graph_quantize: {{{settings}}}]"
        (folder / "run.yaml").write_text(f"version: 1.0\n{steps}\n{rest}")
        return folder / "output", plangate("experiment", "run", folder)

    return run


def rewritten(tmp_path, change, method=zipfile.ZIP_STORED):
    path = tmp_path / "changed.pt2"
    with zipfile.ZipFile(SAMPLES / "small.pt2") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, change(data.decode()) if name.endswith(".json") else data, method)
    return path


@pytest.mark.parametrize("name", ["resnet_tiny", "resnet_tiny_core", "vit_tiny", "vit_tiny_core"])
def test_the_goldens_match_in_float_and_survive_int8(plangate, golden, infer, quantise, name):
    model = golden / f"pt2/{name}.pt2"
    given = golden / f"pt2/{name.removesuffix('_core')}.safetensors"
    expected = read_safetensors(given)["output"]
    assert abs(infer(model, given=given)[0][0] - expected).max() < 1e-5
    pack, report = quantise(
        model, "scheme: W8-A8", rest="evaluate: {model: output_model, metric: SNR}"
    )
    assert report["evaluate"][0]["value"] > 25
    assert {row["result"] for row in report["checkpoints"][1]["rewrites"]} <= {
        "applied",
        "nothing to do",
    }
    gates = "plan,codec,forward,invariance,launches,edges,math"
    assert plangate("gate", pack, "--source", model, "--only", gates)["verdict"] == "pass"


@pytest.mark.parametrize("name", ["small.pt2", "small.onnx"])
def test_both_formats_give_pytorchs_outputs(infer, name):
    expected = read_safetensors(INPUT)
    (boxes, classes), result = infer(SAMPLES / name)
    assert abs(boxes - expected["output"]).max() < 1e-6
    assert abs(classes - expected["classes"]).max() < 1e-6
    assert not result["quantised"]


@pytest.mark.parametrize("scheme", ["W8-A8", "W8-A16", "W4-A8_dynamic", "W8-A16_dynamic"])
def test_every_target_gives_the_oracles_bits(plangate, infer, quantise, scheme):
    pack, _ = quantise(SAMPLES / "small.pt2", f"scheme: {scheme}")
    expected = infer(pack, "--target", "oracle")[0]
    plugin = plangate.build / "targets/examples/libexample_gemv_only.so"
    has_hexagon = (plangate.build / "kernels/hexagon").exists()
    for target in ["cpu", "cpu:scalar", "xdna-model", plugin, *["hexagon"] * has_hexagon]:
        found = infer(pack, "--target", target)[0]
        assert all((a == b).all() for a, b in zip(found, expected, strict=True)), target
        flags = ["--target", target, "--only", "forward,launches", "--budget", 0.1]
        assert plangate("gate", pack, *flags)["verdict"] == "pass"


def test_a_wrong_kernel_fails_a_graphs_gate_at_its_node(plangate, tmp_path):
    plangate.text("new-target", tmp_path / "mine")
    source = tmp_path / "mine/gemv.c"
    source.write_text(source.read_text().replace("int64_t sum = 0;", "int64_t sum = 1 << 24;"))
    sources = (tmp_path / "mine").glob("*.c")
    compiler = ["cc", "-shared", "-fPIC", '-DTARGET_NAME="bad"', "-o", tmp_path / "bad.so"]
    subprocess.run([*compiler, *sources, "-lm"], check=True)
    report = plangate("gate", PACK, "--target", tmp_path / "bad.so", "--only", "forward", status=1)
    failure = report["gates"][0]["failures"][0]
    assert failure["where"]["op"] == "matrix"
    assert plangate("replay", failure["replay"])["verdict"] == "pass"


def test_all_obstacles_come_in_one_refusal(plangate, tmp_path):
    def change(text):
        text = text.replace("aten.sigmoid", "aten.acos").replace("aten.softmax", "aten.sort")
        return text.replace('{"as_int": 12}', '{"as_expr": {"expr_str": "s0"}}')

    refused = plangate("plan", rewritten(tmp_path, change), status=2)["refused"]
    assert refused["name"] == "operator-unsupported"
    assert all(word in refused["detail"] for word in ("acos", "sort", "dynamic shapes: image"))


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ('{"as_int": 12}', '{"as_expr": {"expr_str": "s0"}}', "shape-dynamic"),
        ('"use_pickle": false', '"use_pickle": true', "pickle-weights"),
        ('"major": 8', '"major": 9', "version-unsupported"),
        ('"storage_offset": {"as_int": 0}', '"storage_offset": {"as_int": 9}', "graph-invalid"),
    ],
)
def test_an_archive_is_refused_by_name(plangate, tmp_path, old, new, name):
    assert plangate.refused("plan", rewritten(tmp_path, lambda t: t.replace(old, new))) == name


@pytest.mark.parametrize(
    ("damage", "name"),
    [
        (lambda data: data[2:], "format-unknown"),
        (lambda data: data[: len(data) // 2], "file-truncated"),
        (lambda data: data.replace(b"PK\1\2", b"PK\0\0"), "file-corrupt"),
        (lambda data: data.replace(b"aten.sigmoid", b"aten.sigmoix"), "file-corrupt"),
    ],
)
def test_a_damaged_zip_is_refused_by_name(plangate, tmp_path, damage, name):
    (tmp_path / "m.pt2").write_bytes(damage((SAMPLES / "small.pt2").read_bytes()))
    assert plangate.refused("plan", tmp_path / "m.pt2") == name


def test_a_compressed_archive_is_refused(plangate, tmp_path):
    archive = rewritten(tmp_path, str, zipfile.ZIP_DEFLATED)
    assert plangate.refused("plan", archive) == "feature-unsupported"


def test_an_archive_with_no_checksums_is_read(infer, tmp_path):
    data = (SAMPLES / "small.pt2").read_bytes()
    with zipfile.ZipFile(SAMPLES / "small.pt2") as archive:
        for entry in archive.infolist():
            data = data.replace(entry.CRC.to_bytes(4, "little"), bytes(4))
    (tmp_path / "m.pt2").write_bytes(data)
    assert (infer(tmp_path / "m.pt2")[0][0] == infer(SAMPLES / "small.pt2")[0][0]).all()


def test_with_the_flags_off_a_decoder_gets_padded_int8_nhwc(plangate, infer):
    whole = infer(PACK)[0]
    flags = "handle_postamble: false, handle_transpose: false, handle_dequantization_and_depadding"
    raw, result = infer(PACK, config=f"inference: {{{flags}: false}}")
    boxes = result["outputs"][0]
    assert (boxes["dtype"], boxes["layout"], boxes["shape"]) == ("int8", "nhwc", [1, 6, 6, 32])
    assert (raw[0][..., 6:] == boxes["zero_point"]).all()
    real = (raw[0][..., :6] - boxes["zero_point"]) * np.float32(boxes["scale"])
    assert abs(1 / (1 + np.exp(-real.transpose(0, 3, 1, 2))) - whole[0]).max() < 1e-6
    shown = {row["tensor"]: row["scale"] for row in plangate("inspect", PACK)["quant_parameters"]}
    assert shown[boxes["tensor"]] == boxes["scale"]
    assert plangate("gate", PACK, "--only", "edges")["gates"][0]["cases"] == 11


def test_the_blocks_errors_warnings_and_precedence(plangate, infer, tmp_path):
    result = infer(PACK, config="inference: {handle_transpose: false}")[1]
    assert result["inference"]["handle_transpose"] and len(result["warnings"]) == 1
    (tmp_path / "base.yaml").write_text("inference: {handle_all: False}")
    task = "template: base.yaml\ninference: {handle_postamble: false}"
    resolved = infer(PACK, config=task)[1]["inference"]
    assert resolved["handle_preamble"] and not resolved["handle_postamble"]
    for block in (
        "handle_all: true, handle_preamble: true",
        "postamble_onnx: absent.onnx",
        "postamble_onnxruntime_inter_op_num_threads: 0",
        f"postamble_onnx: {SAMPLES / 'small.onnx'}",
    ):
        (tmp_path / "bad.yaml").write_text(f"inference: {{{block}}}")
        flags = ["--input", INPUT, "--config", tmp_path / "bad.yaml"]
        assert plangate.refused("infer", PACK, *flags) == "inference-invalid"


def test_overrides_win_are_checked_and_are_reported(plangate, infer):
    config = "inference: {handle_postamble: false}"
    plain, _ = infer(PACK, config=config)
    found, result = infer(PACK, "--quant-scale-factors", "1,1", config=config)
    assert abs(found[0] * np.float32(result["overrides"][0]["embedded"]) - plain[0]).max() < 1e-6
    result = infer(PACK, config="preprocess-config: {quant-scale-factor: 4}")[1]
    assert result["overrides"][0]["used"] == 0.25
    for model, flags, name in [
        (PACK, ["--quant-scale-factors", "1"], "inference-invalid"),
        (PACK, ["--quant-scale-factor", "0"], "usage"),
        (SAMPLES / "small.pt2", ["--quant-scale-factor", "2"], "quant-params-missing"),
    ]:
        assert plangate.refused("infer", model, "--input", INPUT, *flags) == name


def test_edges_may_be_bf16_and_greedy_widens(plangate, quantise):
    settings = (
        "scheme: W8-A8, automatic_mixed_precision: GREEDY, edges: {input: bf16, output: bf16}"
    )
    pack, report = quantise(SAMPLES / "small.onnx", settings)
    edge = plangate("plan", pack)["components"][0]["input_edges"][0]
    assert (edge["buffer"], edge["converted_by"]) == ("bf16", "framework")
    assert report["sensitivity"]["main"]["chosen"]["widened"] > 0
    assert plangate("gate", pack, "--only", "forward,edges")["verdict"] == "pass"


def test_components_share_their_tensors(plangate, tmp_path):
    listing = {
        "format": "plangate.graphs",
        "version": 1,
        "components": {"a": "m.pt2", "b": "m.pt2"},
    }
    (tmp_path / "two").mkdir()
    shutil.copy(SAMPLES / "small.pt2", tmp_path / "two/m.pt2")
    (tmp_path / "two/graphs.json").write_text(json.dumps(listing))
    plangate("pack", tmp_path / "two", "-o", tmp_path / "both")
    plangate("pack", SAMPLES / "small.pt2", "-o", tmp_path / "one")
    sizes = [plangate("inspect", tmp_path / name)["bytes"] for name in ("both", "one")]
    assert sizes[0] == sizes[1]
    assert plangate.refused("infer", tmp_path / "both", "--input", INPUT) == "usage"


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_an_image_is_prepared_as_pillow_does(plangate, infer, tmp_path, suffix):
    steps = {"shorter_side": 14, "filter": "bicubic", "mean": [0.4] * 3, "std": [0.2] * 3}
    listing = {"format": "plangate.graphs", "version": 1, "components": {"main": "m.pt2"}}
    shutil.copy(SAMPLES / "small.pt2", tmp_path / "m.pt2")
    (tmp_path / "graphs.json").write_text(json.dumps(listing | {"preprocessing": steps}))
    file = tmp_path / f"noise.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), "u1")).save(file)
    pixels = np.asarray(Image.open(file).resize((21, 14), Image.BICUBIC))[1:13, 4:16]
    prepared = (pixels.transpose(2, 0, 1)[None].astype("f4") / 255 - 0.4) / 0.2
    write_safetensors(tmp_path / "prepared", {"input": prepared.astype("f4")})
    expected = infer(tmp_path, given=tmp_path / "prepared")[0][0]
    assert abs(infer(tmp_path, given=file)[0][0] - expected).max() < 2e-3
    assert plangate.refused("infer", PACK, "--input", file) == "input-invalid"


def image_model(tmp_path):
    listed = {"format": "plangate.graphs", "version": 1, "components": {"main": "small.pt2"}}
    steps = {"shorter_side": 0, "filter": "bilinear", "mean": [0] * 3, "std": [1] * 3}
    shutil.copy(SAMPLES / "small.pt2", tmp_path)
    (tmp_path / "graphs.json").write_text(json.dumps(listed | {"preprocessing": steps}))
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))


def test_a_pngs_gamma_and_a_jpegs_stray_bytes_change_nothing(plangate, infer, tmp_path):
    picture = image_model(tmp_path)
    gamma = PngImagePlugin.PngInfo()
    gamma.add(b"gAMA", (100000).to_bytes(4))
    picture.save(tmp_path / "plain.png")
    picture.save(tmp_path / "odd.png", pnginfo=gamma)
    picture.save(tmp_path / "plain.jpg")
    jpeg = (tmp_path / "plain.jpg").read_bytes()
    (tmp_path / "odd.jpg").write_bytes(jpeg.replace(b"\xff\xda", b"\0\0\xff\xda", 1))
    for suffix in ("png", "jpg"):
        plain, odd = (
            infer(tmp_path, given=tmp_path / f"{n}.{suffix}")[0] for n in ("plain", "odd")
        )
        np.testing.assert_array_equal(plain[0], odd[0])
    (tmp_path / "cut.jpg").write_bytes(jpeg[:-200])
    assert plangate.refused("infer", tmp_path, "--input", tmp_path / "cut.jpg") == "input-invalid"


def test_numpys_files_are_inputs(infer, tmp_path):
    x = read_safetensors(INPUT)["input"]
    np.save(tmp_path / "a.npy", np.asfortranarray(x).astype(">f8"))
    np.savez(tmp_path / "b.npz", x)
    np.savez_compressed(tmp_path / "c.npz", other=x > 0, input=x)
    for name in ("a.npy", "b.npz", "c.npz"):
        found = infer(SAMPLES / "small.onnx", given=tmp_path / name)[0]
        np.testing.assert_array_equal(found[0], infer(SAMPLES / "small.onnx")[0][0])


def test_an_open_axis_is_fixed_by_name(plangate, golden, tmp_path):
    model = golden.parent / "cases/graphs/named-batch-axis/model.onnx"
    assert plangate.refused("pack", model, "-o", tmp_path / "p") == "shape-dynamic"
    assert plangate.refused("plan", model, "--shape", "batch=2,bach=2") == "usage"
    assert plangate.refused("plan", "fixture:tiny", "--shape", "batch=2") == "usage"
    plangate("pack", model, "-o", tmp_path / "p", "--shape", "batch=7")
    assert plangate("plan", tmp_path / "p")["components"][0]["inputs"][0]["shape"][0] == 7
    assert (
        plangate("gate", tmp_path / "p", "--source", model, "--only", "math")["verdict"] == "pass"
    )


def test_the_stored_pack_of_integer_ops_gives_exact_results(plangate, infer, tmp_path):
    x = np.arange(-8_000_000, 8_000_000, 1_000_000).reshape(2, 8)
    np.save(tmp_path / "x.npy", x)
    exact = np.array([int((int(value) * 1000003 - 1) / 1000003) for value in x.flat])
    np.testing.assert_array_equal(infer(SAMPLES / "v2", given=tmp_path / "x.npy")[0][0].flat, exact)
    assert plangate("plan", SAMPLES / "v2")["version"] == 2
    assert plangate("gate", SAMPLES / "v2", "--only", "forward,math")["verdict"] == "pass"


@pytest.mark.parametrize("scheme", ["W8-A8", "W8-A16", "W4-A8_dynamic"])
def test_an_onnx_export_reads_back_with_its_scales(plangate, infer, quantise, tmp_path, scheme):
    pack, _ = quantise(SAMPLES / "small.pt2", f"scheme: {scheme}", rest="backend: onnxruntime")
    written = plangate("export", pack, "--format", "onnx", "-o", tmp_path / "m.onnx")
    assert written["bytes"] == (tmp_path / "m.onnx").stat().st_size
    for found, expected in zip(infer(tmp_path / "m.onnx")[0], infer(pack)[0], strict=True):
        assert abs(found - expected).max() < 0.05 * abs(expected).max()


def test_what_a_back_end_lacks_is_refused_before_any_work(plangate, tmp_path):
    folder = tmp_path / "exp"
    plangate("experiment", "create", SAMPLES / "small.pt2", "-o", folder)
    for scheme, name in [
        ("W4-A8_dynamic", "experiment-invalid"),
        ("W8-A8", "operator-unsupported"),
    ]:
        steps = f"steps: [graph_optimize, graph_quantize: {{scheme: {scheme}}}]"
        (folder / "run.yaml").write_text(f"version: 1.0\n{steps}\nbackend: tosa")
        assert plangate.refused("experiment", "run", folder) == name
    assert not list(folder.glob("*graph_*"))
    assert plangate.refused("export", PACK, "--format", "gguf", "-o", tmp_path / "m") == "usage"


def test_a_missing_vendors_package_is_refused_with_its_command(plangate, tmp_path):
    (tmp_path / "python").write_text('#!/bin/sh\nexec /usr/bin/python3 -S "$@"')
    (tmp_path / "python").chmod(0o755)
    plangate.env["PLANGATE_PYTHON"] = str(tmp_path / "python")
    for flags, extra in [
        (["--runtime", "onnxruntime"], "onnxruntime"),
        (["--target", "openvino:CPU"], "openvino"),
    ]:
        error = plangate("gate", PACK, *flags, status=2)["refused"]
        assert error["name"] == "target-unavailable"
        assert f"pip install 'plangate[{extra}]'" in error["remedy"]


@pytest.mark.parametrize(
    ("how", "name"), [("kill -SEGV $$", "worker-crashed"), ("sleep 60", "worker-timeout")]
)
def test_a_runtime_that_breaks_down_fails_its_gate_by_name(plangate, tmp_path, how, name):
    lines = ["#!/bin/sh", """[ "$3" = find ] && echo '{"result": {}}' && exit"""]
    (tmp_path / "python").write_text("\n".join([*lines, """echo '{"doing": "layer 3"}'""", how]))
    (tmp_path / "python").chmod(0o755)
    plangate.env["PLANGATE_PYTHON"] = str(tmp_path / "python")
    flags = ["--only", "deploy", "--runtime", "openvino", "--timeout", 1]
    [failure] = plangate("gate", PACK, *flags, status=1)["gates"][0]["failures"]
    assert failure["refusal"] == name
    assert "layer 3" in failure["message"]


def test_the_example_decoder_finds_the_top_k(plangate, golden, infer, quantise):
    given = golden / "pt2/resnet_tiny.safetensors"
    pack, _ = quantise(golden / "pt2/resnet_tiny.pt2", "scheme: W8-A8")
    scores = infer(pack, given=given)[0][0][0]
    example = [plangate.build / "bin/top_k", pack, given, "3"]
    lines = subprocess.run(example, check=True, capture_output=True, text=True).stdout.splitlines()
    assert [int(line.split()[0]) for line in lines] == list(np.argsort(-scores, kind="stable")[:3])
    example[1] = golden / "pt2/resnet_tiny.pt2"
    assert "quant-params-missing" in subprocess.run(example, capture_output=True, text=True).stderr


def test_the_stored_pack_gives_its_stored_outputs(infer):
    expected = read_safetensors(SAMPLES / "v1.safetensors")["output"]
    assert (infer(PACK)[0][0] == expected).all()
