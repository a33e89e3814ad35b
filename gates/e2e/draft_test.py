# SPDX-License-Identifier: Apache-2.0
import json
import shutil

import jsonschema
import pytest
from formats import read_safetensors, write_safetensors

MTP = "fixture:tiny-mtp"
EAGER = ["--draft-tau", 0, "--draft-tree", "leaf", "--draft-k", 2]


@pytest.mark.parametrize("drafter", ["ngram", "mtp"])
@pytest.mark.parametrize("sampling", [[], ["--temperature", 0.3, "--top-k", 3, "--seed", 7]])
def test_drafting_changes_no_token(plangate, drafter, sampling):
    run = ["run", MTP, "--ids", "5,6,7,5,6,7,5", "-n", 150, *sampling]
    drafted = plangate(*run, "--draft", drafter, *EAGER)
    assert drafted["ids"] == plangate(*run)["ids"]
    assert drafted["draft"]["drafted"] > 0


def test_a_pack_keeps_its_drafter_and_its_gates_follow_its_plan(plangate, tmp_path):
    plangate("pack", MTP, "-o", tmp_path / "p", "--draft", "mtp", "--kv", "int8", *EAGER)
    plan = json.loads((tmp_path / "p/plan.json").read_text())
    jsonschema.validate(
        plan, json.loads((plangate.root / "docs/schemas/plan.schema.json").read_text())
    )
    assert plan["drafter"] == {"head": "mtp", "k": 2, "tau": 0, "verify_rows": 4, "tree": "leaf"}
    report = plangate("gate", tmp_path / "p", "--budget", 0.2)
    assert [gate["name"] for gate in report["gates"]][-2:] == ["draft", "kv"]


def test_counts_are_held_to_an_earlier_report(plangate, tmp_path):
    gate = ["gate", MTP, "--only", "draft", "--budget", 0.1, *EAGER]
    plangate(*gate, "--report", tmp_path)
    baseline = ["--draft-baseline", tmp_path / "report.json"]
    plangate(*gate, *baseline, "--target", "xdna-model")
    plangate(*gate, *baseline, "--draft", "ngram", status=1)


def test_what_cannot_draft_is_refused(plangate):
    run = ["run", "fixture:tiny", "--ids", 1]
    assert plangate.refused(*run, "--draft", "mtp") == "tensor-missing"
    assert plangate.refused(*run, "--draft", "ngram", "--max-rows", 2) == "plan-invalid"
    assert plangate.refused(*run, "--draft", "ngram", "--target", "oracle") == "usage"


def test_a_head_comes_from_a_folder_a_gguf_or_a_file_of_its_own(plangate, golden, tmp_path):
    whole = golden / "models/qwen3_5"
    bare = shutil.copytree(whole, tmp_path / "bare", copy_function=shutil.copyfile)
    tensors = read_safetensors(whole / "model.safetensors")
    head = {name: tensors.pop(name) for name in list(tensors) if name.startswith("mtp.")}
    write_safetensors(bare / "model.safetensors", tensors)
    write_safetensors(tmp_path / "head.safetensors", head)
    plangate("export", whole, "--weights", "float", "-o", tmp_path / "whole.gguf")

    def head_of(*source):
        tensors = plangate("plan", *source)["tensors"]
        plangate("pack", *source, "--weights", "float", "-o", tmp_path / "p")
        values = {}
        for name in [
            each["name"] for each in tensors if each["name"].startswith("model.layers.4.")
        ]:
            plangate("inspect", tmp_path / "p", "--tensor", name, "--to", tmp_path / "values")
            values[name] = (tmp_path / "values").read_bytes()
        return values

    expected = head_of(whole)
    assert len(expected) == 15
    assert head_of(bare) == {}
    assert head_of(tmp_path / "whole.gguf") == expected
    assert head_of(bare, "--mtp", tmp_path / "head.safetensors") == expected
    assert head_of(bare, "--mtp", tmp_path / "whole.gguf") == expected
    assert plangate.refused("plan", whole, "--mtp", tmp_path / "whole.gguf") == "source-ambiguous"


def test_timing_reports_exact_counts(plangate):
    timed = plangate("draft", "fixture:tiny", "-p", "a b", "-n", 33, "-r", 2, "--scripted", 1)
    assert (timed["drafter"], timed["counts"]["passes_per_token"]) == ("scripted", 0.25)


def test_the_demo_model_has_a_head_that_learned(plangate):
    draft = plangate("gate", plangate.root / "fixtures/demo", "--only", "draft")["gates"][0]
    assert draft["figures"]["drafter"] == "mtp"
    assert draft["figures"]["acceptance"] > 0.5


def test_a_twin_pack_passes_against_its_own_counts(plangate, tmp_path):
    gate = ["gate", plangate.root / "fixtures/pins/twin", "--only", "draft", "--budget", 0.1]
    report = plangate(*gate)
    baseline = tmp_path / "earlier.json"
    baseline.write_text(json.dumps(report))
    assert plangate(*gate, "--draft-baseline", baseline)["verdict"] == "pass"
    report["gates"][0]["figures"]["prefill"]["passes"] += 1
    baseline.write_text(json.dumps(report))
    failed = plangate(*gate, "--draft-baseline", baseline, status=1)
    assert "prefill alone" in failed["gates"][0]["summary"]


@pytest.mark.parametrize("model", ["tiny", "tiny-dense", "tiny-window"])
@pytest.mark.parametrize("rows", [4, "auto"])
def test_another_model_drafts_and_changes_no_token(plangate, model, rows):
    run = ["run", f"fixture:{model}", "--ids", "5,6,7", "-n", 300]
    drafting = ["--draft-tau", 0, "--verify-rows", rows, "--draft-model"]
    itself = plangate(*run, *drafting, f"fixture:{model}")
    assert itself["ids"] == plangate(*run)["ids"]
    assert itself["draft"]["accepted"] == itself["draft"]["drafted"]
    sampled = plangate(*run, "--temperature", 2, *drafting, f"fixture:{model}@1")
    assert sampled["ids"] == plangate(*run, "--temperature", 2)["ids"]
    if rows != "auto":
        assert itself["draft"]["accepted"] > 200
        assert sampled["draft"]["accepted"] < sampled["draft"]["drafted"]


def test_a_model_with_other_tokens_cannot_draft(plangate):
    run = ["run", "fixture:tiny", "--ids", 1, "--draft-model"]
    refused = plangate(*run, plangate.root / "fixtures/demo", status=2)["refused"]
    assert "cannot draft for fixture:tiny" in refused["detail"]
    assert plangate.refused(*run, "fixture:tiny", "--draft", "ngram") == "usage"


@pytest.mark.parametrize(("right", "least"), [(0, 0.97), (0.2, 0.97), (0.8, 2)])
def test_automatic_rows_on_a_modelled_clock(plangate, right, least):
    draft = ["draft", "fixture:tiny", "--prompt", "a", "--target", "xdna-model", "-r", 2, "-n", 200]
    done = plangate(*draft, "--scripted", right, "--verify-rows", "auto")
    assert done["basis"] == "modelled" and done["ratio"]["value"] >= least
