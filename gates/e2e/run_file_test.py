# SPDX-License-Identifier: Apache-2.0
"""run.yaml and run.detail.yaml: what they resolve to, and what is refused."""

import pytest

VENDOR = """\
version: "1.0"
steps:
- advanced_quantize:
  - algorithm: gptq
    scheme: W4-A8_dynamic
- graph_optimize:
- graph_quantize:
  - scheme: W4-A8_dynamic
    automatic_mixed_precision: null
    components:
      prefill: {scheme: W8-A8_dynamic, automatic_mixed_precision: GREEDY}
profile: [INPUT_MODEL, OUTPUT_MODEL]
evaluate:
- {model: output_model, metric: [SNR, PPL]}
"""


@pytest.fixture
def validate(plangate, tmp_path):
    def run(text, detail=None, status=0):
        (tmp_path / "run.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        if detail:
            (tmp_path / "run.detail.yaml").write_text(detail)
        return plangate("experiment", "validate", tmp_path / "run.yaml", status=status)

    return run


def values(result):
    return {row["key"]: row["value"] for row in result["settings"]}


def test_the_most_specific_place_wins_and_is_named(validate):
    detail = """\
detail:
  batch_size: 1
  gpu_device: cpu
  advanced_quantize[0]:
    weight: {granularity: GROUP, group_size: 64, calibration_method: MINMAX}
    activation: {granularity: TOKEN, calibration_method: MINMAX}
    components:
      decode: {algorithm: AWQ, parameters: {clip: false, calibration: {num_samples: -1}}}
  graph_quantize[0]:
    scheme: W8-A16
"""
    result = validate(VENDOR, detail)
    found = {row["key"]: (row["value"], row["origin"]) for row in result["settings"]}
    assert found["advanced_quantize.prefill.algorithm"] == ("GPTQ", "run.yaml:4")
    assert found["advanced_quantize.decode.algorithm"] == ("AWQ", "run.detail.yaml:8")
    assert found["advanced_quantize.decode.parameters.clip"] == (False, "run.detail.yaml:8")
    assert found["advanced_quantize.prefill.weight.group_size"] == (64, "run.detail.yaml:5")
    assert found["advanced_quantize.prefill.parameters.damping"] == (0.01, "default")
    assert found["graph_quantize.prefill.scheme"] == ("W8-A8_dynamic", "run.yaml:11")
    assert found["graph_quantize.decode.scheme"] == ("W8-A16", "run.detail.yaml:10")
    assert found["graph_quantize.decode.automatic_mixed_precision"] == (None, "run.yaml:9")
    assert "rounded again" in result["warnings"][0]


@pytest.mark.parametrize(
    "text",
    [
        VENDOR.replace("\n", "\r\n").encode("utf-8-sig"),
        VENDOR.encode("utf-16"),
        VENDOR.replace("\n", "\r"),
        "---\n" + VENDOR + "...\n",
        VENDOR.replace('"1.0"', "1.0"),
        VENDOR.replace("null", "None"),
        VENDOR.replace("- graph_optimize:", "- graph_optimize"),
        VENDOR.replace("- graph_optimize:", "- graph_optimize: [{}]"),
        VENDOR.replace("  - algorithm", "    algorithm"),
        VENDOR.replace("W4-A8_dynamic", "w4-a8_DYNAMIC").replace("SNR", "snr"),
        VENDOR.replace("{scheme: W8-A8_dynamic,", "{<<: {scheme: W8-A8_dynamic},"),
    ],
)
def test_other_spellings_mean_the_same(validate, text):
    assert values(validate(text)) == values(validate(VENDOR))


@pytest.mark.parametrize(
    ("old", "new", "line", "named"),
    [
        ("algorithm: gptq", "algoritm: gptq", 4, "algoritm"),
        ("gptq", "GPTX", 4, "GPTX"),
        ("  - algorithm: gptq\n   ", "  -", 4, "algorithm is missing"),
        ("- graph_optimize:\n", "", 2, "advanced_quantize, graph_quantize"),
        ("- graph_optimize:", "- graph_optimize: {level: 2}", 6, "level"),
        ("- graph_optimize:", "- graph_optimise:", 6, "graph_optimise"),
        ("prefill", "encoder", 11, "encoder"),
        ("null", "null\n    scheme: W8-A8", 10, "repeated"),
        ("null", "null\n    max_kld: 1\n    max_klb: 1", 11, "max_klb"),
        ("[SNR, PPL]", "[TOP1_ACCURACY]", 14, "TOP1_ACCURACY"),
        ("[SNR, PPL]", "[SNR], max: {PPL: 3}", 14, "PPL"),
        ("profile", "profiles", 12, "profiles"),
        ("steps", "step", 2, '"step"'),
        ("    scheme: W4-A8_dynamic\n- graph_o", "\tscheme: W4\n- graph_o", 5, "tab"),
    ],
)
def test_a_refusal_has_the_file_and_the_line(validate, old, new, line, named):
    refused = validate(VENDOR.replace(old, new), status=2)["refused"]
    assert refused["name"] == "experiment-invalid"
    assert f"run.yaml:{line}:" in refused["detail"]
    assert named in refused["detail"] + refused["remedy"]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("gpu_device: cuda:0", "only on the CPU"),
        ("advanced_quantize[1]: {}", "advanced_quantize[1]"),
        ("advanced_quantize[0]: {parameters: {alpha: 0.5}}", "alpha"),
        ("advanced_quantize[0]: {activation: {granularity: TENSOR}}", "TOKEN activations"),
        ("advanced_quantize[0]: {weight: {granularity: CHANNEL, group_size: 32}}", "group_size"),
    ],
)
def test_a_detail_that_cannot_be_honoured_is_refused(validate, body, named):
    refused = validate(VENDOR, f"detail:\n  {body}\n", status=2)["refused"]
    assert "run.detail.yaml:2:" in refused["detail"]
    assert named in refused["detail"]


def test_another_version_and_an_absent_checkpoint_are_refused(validate):
    newer = validate(VENDOR.replace("1.0", "2.0"), status=2)
    assert newer["refused"]["name"] == "version-unsupported"
    text = "version: 1.0\nsteps: [graph_optimize]\nprofile: [ADVANCED_QUANTIZE]\n"
    assert "run.yaml:3:" in validate(text, status=2)["refused"]["detail"]
