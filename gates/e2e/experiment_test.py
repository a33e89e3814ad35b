# SPDX-License-Identifier: Apache-2.0
"""Experiments from end to end. The demo model is trained, so its metrics mean something."""

import json
import shutil
import subprocess
import time

import numpy as np
import pytest
from checkpoints import Checkpoint
from formats import read_safetensors

GATES = "plan,codec,forward,invariance,launches,batch"


@pytest.fixture
def experiment(plangate, tmp_path):
    def create(steps, model="fixture:tiny-dense", rest="", detail=None, name="exp"):
        folder = tmp_path / name
        plangate("experiment", "create", model, "-o", folder)
        (folder / "run.yaml").write_text(f"version: 1.0\nsteps: [{steps}]\n{rest}")
        if detail:
            (folder / "run.detail.yaml").write_text(f"detail: {detail}")
        return folder

    return create


def aq(algorithm, scheme="W4-A8_dynamic", more=""):
    return f"advanced_quantize: [{{algorithm: {algorithm}, scheme: {scheme}, {more}}}]"


def gq(scheme, more=""):
    return f"graph_quantize: [{{scheme: {scheme}, {more}}}]"


def few(more=""):
    calibration = "calibration: {num_samples: 8, sequence_length: 32}"
    return f"{{'advanced_quantize[0]': {{parameters: {{{calibration}, {more}}}}}}}"


def scores(report, metric):
    return [row["value"] for row in report["evaluate"] if row["metric"] == metric]


def tensor(plangate, pack, name):
    plangate("inspect", pack, "--tensor", name, "--to", plangate.scratch)
    return np.fromfile(plangate.scratch, "f4")


def test_the_generated_file_runs_and_reports(plangate, tmp_path):
    folder = tmp_path / "exp"
    plangate("experiment", "create", "fixture:tiny-dense", "--steps", "go,gq", "-o", folder)
    assert plangate.refused("experiment", "report", folder) == "file-missing"
    assert plangate.refused("experiment", "create", "fixture:tiny", "-o", folder) == "output-exists"
    report = plangate("experiment", "run", folder)
    assert report == plangate("experiment", "report", folder)
    assert scores(report, "SNR")[0] > 25
    bases = {(row["target"].split(":")[0], row["basis"]) for row in report["profile"]}
    assert bases == {("cpu", "measured"), ("hexagon", "modelled"), ("xdna-model", "modelled")}
    own = plangate("perplexity", folder / "output", "--text", folder / "evaluation.txt")
    assert scores(report, "PPL")[1] == pytest.approx(own["perplexity"], rel=1e-12)


@pytest.mark.parametrize("model", ["tiny", "tiny-moe", "tiny-rotated"])
@pytest.mark.parametrize("algorithm", ["AWQ", "GPTQ", "AUTOROUND", "SMOOTHQUANT"])
def test_each_algorithm_takes_each_kind_of_layer(plangate, experiment, model, algorithm):
    folder = experiment(
        aq(algorithm, "W8-A8_dynamic"),
        f"fixture:{model}",
        "evaluate: [{model: output_model, metric: [KLD], max: {KLD: 0.05}}]",
        few("steps: 2" if algorithm == "AUTOROUND" else "")[:-1] + ", evaluate: {num_samples: 1}}",
    )
    assert plangate("experiment", "run", folder)["evaluate"][0]["outcome"] == "pass"


def test_an_algorithms_codes_reach_the_last_pack_unchanged(plangate, experiment):
    folder = experiment(f"{aq('GPTQ')}, graph_optimize, {gq('W4-A8_dynamic')}", detail=few())
    plangate("experiment", "run", folder)
    name = "model.layers.1.mlp.down_proj.weight"
    tuned = read_safetensors(folder / "01_advanced_quantize/layers/layer_1.safetensors")
    codes = tuned[name + "/codes"]
    expected = codes * np.repeat(tuned[name + "/scales"], 32, axis=1)[:, : codes.shape[1]]
    assert (tensor(plangate, folder / "output", name) == expected.ravel()).all()
    assert not plangate("gate", folder / "output", "--only", "codec")["gates"][0]["figures"][
        "lossless"
    ]


def test_a_killed_run_resumes_to_the_same_pack(plangate, experiment):
    whole, killed = (
        experiment(aq("AUTOROUND"), "fixture:tiny", detail=few("steps: 10"), name=name)
        for name in ("whole", "killed")
    )
    plangate("experiment", "run", whole)
    first = killed / "01_advanced_quantize/layers/layer_0.safetensors"
    with subprocess.Popen(plangate.command("experiment", "run", killed), env=plangate.env) as run:
        while not first.exists() and run.poll() is None:
            time.sleep(0.005)
        run.kill()
    kept = first.stat().st_mtime_ns
    plangate("experiment", "run", killed)
    assert first.stat().st_mtime_ns == kept
    container = "output/model.q4nx"
    assert (killed / container).read_bytes() == (whole / container).read_bytes()


def test_only_what_is_stale_or_damaged_is_redone(plangate, experiment):
    folder = experiment(f"graph_optimize, {gq('W8-A8_dynamic')}")

    def written():
        plangate("experiment", "run", folder)
        return [path.stat().st_mtime_ns for path in sorted(folder.glob("0*/job.json"))]

    first = written()
    assert written() == first
    (folder / "run.detail.yaml").write_text("detail: {'graph_quantize[0]': {scheme: W8-A16}}")
    second = written()
    assert second[:2] == first[:2] and second[2] != first[2]
    (folder / "output/model.q4nx").write_bytes(b"damaged")
    assert written()[2] != second[2]


def test_folded_scales_keep_the_output(plangate, experiment, tmp_path):
    demo = experiment("graph_optimize", plangate.root / "fixtures/packs/v1-float", name="plain")
    plain = plangate("experiment", "run", demo)["checkpoints"][1]["rewrites"]
    assert plain[1]["name"] == "fuse_launches" and plain[1]["snr_is"] == "infinity"
    # AWQ's own folds leave matrices out of balance, which a float copy of its pack keeps.
    smoothed = experiment(aq("SMOOTHQUANT", "W8-A8_dynamic"), detail=few("alpha: 1"))
    plangate("experiment", "run", smoothed)
    plangate("pack", smoothed / "output", "--weights", "float", "-o", tmp_path / "floats")
    folder = experiment("graph_optimize", tmp_path / "floats", name="uneven")
    folding = plangate("experiment", "run", folder)["checkpoints"][1]["rewrites"][0]
    assert folding["places"] > 0 and folding["result"] == "applied"


@pytest.mark.parametrize(
    ("model", "scheme", "prefill"),
    [
        ("tiny-dense", "W8-A8", "W8-A16"),
        ("tiny-moe", "W4-A8_dynamic", "W8-A8"),
        ("tiny-rotated", "W8-A16_dynamic", "W8-A8"),
    ],
)
def test_components_are_gated_against_the_oracle(plangate, experiment, model, scheme, prefill):
    steps = gq(scheme, f"components: {{prefill: {{scheme: {prefill}}}}}")
    folder = experiment(steps, f"fixture:{model}", "evaluate: [{model: output_model, metric: SNR}]")
    report = plangate("experiment", "run", folder)
    assert report["components_differ"] and "same bits" in report["warnings"][-1]
    assert len(set(scores(report, "SNR"))) == 2
    pack = folder / "output"
    assert plangate("gate", pack, "--only", GATES, "--budget", 0.3)["verdict"] == "pass"
    ids = list(range(20))
    assert (plangate.logits(pack, ids)[:4] == plangate.logits(pack, ids[:4])).all()
    assert (
        plangate.logits(pack, ids) == plangate.logits(pack, ids, "--target", "xdna-model")
    ).all()


def test_static_and_wide_activations_are_exact_on_hexagon(plangate, experiment):
    if not (plangate.build / "kernels/hexagon").exists():
        pytest.skip("this build has no Hexagon kernels")
    folder = experiment(gq("W8-A8", "components: {prefill: {scheme: W8-A16}}"))
    plangate("experiment", "run", folder)
    flags = ["--only", "forward,launches", "--target", "hexagon", "--budget", 0.02]
    assert plangate("gate", folder / "output", *flags)["verdict"] == "pass"


def test_equal_tensors_are_stored_once(plangate, experiment):
    def size(more, name):
        report = plangate("experiment", "run", experiment(gq("W8-A8", more), name=name))
        return report["checkpoints"][-1]["bytes"]

    header = 16384
    assert size("components: {decode: {scheme: W8-A16}}", "two") <= size("", "one") + header


def test_greedy_beats_chance_and_a_missed_bound_fails(plangate, experiment):
    steps = gq("W4-A8_dynamic", "automatic_mixed_precision: GREEDY")
    bound = "evaluate: [{model: output_model, metric: [SNR], min: {SNR: 99}}]"
    folder = experiment(steps, rest=bound)
    report = plangate("experiment", "run", folder, status=1)
    assert report["verdict"] == report["evaluate"][0]["outcome"] == "fail"
    mix = report["sensitivity"]["decode"]
    assert mix["met"] and mix["chosen"]["kld"] < np.mean([draw["kld"] for draw in mix["random"]])
    kinds = {row["name"]: row["kind"] for row in report["checkpoints"][-1]["layers"]["decode"]}
    assert all(kinds[row["name"]].startswith("i8") == row["widened"] for row in mix["layers"])


def test_pages_are_self_contained_and_keep_text_as_text(plangate, experiment, tmp_path):
    model = tmp_path / "<b>model"
    shutil.copytree(plangate.root / "fixtures/packs/v1-float", model)
    folder = experiment(gq("W4-A8_dynamic"), model)
    measured = plangate("experiment", "sensitivity", folder, "--component", "decode")
    assert list(measured["components"]) == ["decode"]
    assert plangate.refused("experiment", "visualize", folder, "--component", "x") == "usage"
    page = (folder / plangate("experiment", "visualize", folder)["page"]).read_text()
    assert "<svg" in page and "model.layers.0.mlp.up_proj.weight" in page
    assert "<b>" not in page and "http:" not in page and "src=" not in page


def test_an_entrys_own_baseline_wins(plangate, experiment):
    bound = "evaluate: [{model: output_model, metric: SNR, baseline: INPUT_MODEL, min: {SNR: 90}}]"
    detail = "{evaluate: {baseline: OUTPUT_MODEL}}"
    folder = experiment(gq("W4-A8_dynamic"), rest=bound, detail=detail)
    assert plangate("experiment", "run", folder, status=1)["verdict"] == "fail"


def test_stored_samples_still_open(plangate):
    folder = plangate.root / "fixtures/experiments/v1"
    assert plangate("experiment", "validate", folder)["valid"]
    stored = json.loads((folder / "report.json").read_text())
    assert plangate("experiment", "report", folder) == stored
    expected = np.fromfile(folder / "output.logits", "f4")
    assert (plangate.logits(folder / "output", list(range(20))).ravel() == expected).all()


def test_an_unknown_key_of_the_model_may_be_accepted(plangate, tmp_path):
    model, folder = Checkpoint("llama").write(tmp_path / "m", odd=1), tmp_path / "exp"
    create = ["experiment", "create", model, "-o", folder]
    assert plangate.refused(*create) == "feature-unsupported"
    plangate(*create, "--accept-key", "odd")
    settings = plangate("experiment", "validate", folder)["settings"]
    assert [row["value"] for row in settings if row["key"] == "accepted_keys"] == [["odd"]]

    # GPTQ opens the model again, in plangate-torch.
    text = f"version: 1.0\nsteps: [{aq('GPTQ')}]\n"
    (folder / "run.yaml").write_text(text + "accepted_keys: [odd]")
    (folder / "run.detail.yaml").write_text(f"detail: {few()}")
    plangate("experiment", "run", folder)
    assert json.loads((folder / "output/config.json").read_text())["accepted_keys"] == ["odd"]
    (folder / "run.yaml").write_text(text)
    assert plangate.refused("experiment", "run", folder) == "feature-unsupported"
