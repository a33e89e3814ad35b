# SPDX-License-Identifier: Apache-2.0
"""Whole programs: their segments, their results, and the gates' view of a faulty one."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from conftest import ROOT

TINY = "fixture:tiny"
PROMPT = list(range(3, 24))


@pytest.fixture
def project(plangate, tmp_path):
    """Builds what `new-target --program` writes, with `old` replaced by `new` in one file."""
    plangate("new-target", tmp_path / "mine", "--program")

    def build(name="program.c", old="", new=""):
        folder = shutil.copytree(tmp_path / "mine", tmp_path / f"mine{abs(hash(new))}")
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new, 1))
        flags = ["-O2", "-shared", "-fPIC", "-ffp-contract=off", '-DTARGET_NAME="mine"']
        subprocess.run(
            ["cc", *flags, *folder.glob("*.c"), "-lm", "-o", folder / "a.so"], check=True
        )
        return folder / "a.so"

    return build


def program_of(plangate, model, *flags):
    return plangate("plan", model, "--program", *flags)


@pytest.mark.parametrize("target", ["cpu", "xdna-model"])
@pytest.mark.parametrize(
    ("model", "submissions"), [("tiny", 1), ("tiny-window", 1), ("tiny-moe", 3)]
)
def test_a_token_is_one_submission_and_one_more_for_each_routing(
    plangate, target, model, submissions
):
    flags = [f"fixture:{model}", "--target", target]
    assert program_of(plangate, *flags)["decode_submissions"] == submissions
    [gate] = plangate("gate", *flags, "--only", "launches", "--budget", 0.1)["gates"]
    assert gate["figures"]["submissions_per_token"] == submissions


def test_each_cut_has_its_reason(plangate):
    def reasons(*flags):
        return {each["cut"] for each in program_of(plangate, *flags)["segments"]} - {""}

    assert reasons(TINY) == set()
    assert reasons("fixture:tiny-moe") == {"the host chooses the experts"}
    assert reasons(TINY, "--on-host", "rope") == {"the plan runs rope on the host"}


def test_a_plan_of_version_1_still_runs_single_steps(plangate, tmp_path):
    pack = ROOT / "fixtures/packs/v1-i8"
    assert plangate("plan", pack)["version"] == 1
    assert not any(each["in_program"] for each in program_of(plangate, pack)["segments"])
    assert program_of(plangate, pack, "--derive")["decode_submissions"] == 1
    assert (
        plangate("plan", pack, "--derive", "--single-steps")["ops"] == plangate("plan", pack)["ops"]
    )
    plan = plangate("plan", pack)
    plan["ops"][0]["executor"] = "target_or_host"
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    assert plangate.refused("plan", pack, "--plan", tmp_path / "plan.json") == "plan-invalid"


def test_the_stored_plan_of_version_2_opens(plangate):
    plan = ROOT / "fixtures/plans/v2-tiny.json"
    assert program_of(plangate, TINY, "--plan", plan)["decode_submissions"] == 1


def test_an_op_that_the_plan_puts_on_a_target_that_lacks_it_is_refused(plangate, tmp_path):
    plan = plangate("plan", TINY)
    plan["ops"][0]["executor"] = "target"
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    flags = ["--plan", tmp_path / "plan.json", "--ids", 1, "-n", 1]
    plangate("run", TINY, *flags)
    older = f"exec:{plangate.worker} --single-steps cpu"
    assert plangate.refused("run", TINY, *flags, "--target", older) == "kernel-missing"


def test_a_new_project_builds_and_passes(plangate, tmp_path):
    library = tmp_path / "npu" / plangate("new-target", tmp_path / "npu", "--program")["library"]
    for command in [["-S", ".", "-B", "build"], ["--build", "build"]]:
        subprocess.run(["cmake", *command], cwd=tmp_path / "npu", check=True)
    assert program_of(plangate, TINY, "--target", library)["decode_submissions"] == 1
    assert plangate("gate", TINY, "--target", library, "--budget", 0.3)["bit_exact"]
    for model in ["tiny-moe", "tiny-window", "tiny-rotated"]:
        flags = ["--only", "forward,launches,draft", "--budget", 0.1]
        assert plangate("gate", f"fixture:{model}", "--target", library, *flags)["bit_exact"]


def test_a_target_adopts_one_op_at_a_time_as_the_listing_advises(plangate, project):
    every = "  if (op->op == PG_DO_ATTN_STEP) return op->window"
    expected = plangate.logits(TINY, PROMPT, "--target", "oracle")
    adopted, promised = [], None
    while True:
        test = " && ".join(f"op->op != PG_DO_{name.upper()}" for name in adopted) or "1"
        library = project("program.c", every, f"if ({test}) return 0;\n{every}")
        program = program_of(plangate, TINY, "--target", library)
        assert promised in (None, program["decode_submissions"])
        np.testing.assert_array_equal(plangate.logits(TINY, PROMPT, "--target", library), expected)
        if not program["next"]:
            break
        adopted += program["next"][0]["ops"]
        promised = program["decode_submissions"] - program["next"][0]["removes"]
    assert promised == 1


@pytest.mark.parametrize(
    ("name", "old", "new", "op"),
    [
        ("rows.c", "* inverse * gains[i]", "* (inverse * gains[i])", "rms_norm"),
        ("rows.c", "logits[n] > top ? n", "logits[n] >= top ? n", "lm_head"),
        (
            "rows.c",
            "row < call->rows; ++row",
            "row < call->rows + (call->op->op == PG_DO_SCALE); ++row",
            "scale",
        ),
        ("call.c", "state_count + call->op->state]", "state_count]", "attn_step"),
    ],
)
def test_kernels_finds_a_wrong_instruction_and_it_replays(plangate, project, name, old, new, op):
    faulty = project(name, old, new)
    report = plangate(
        "gate", TINY, "--target", faulty, "--only", "kernels", "--fail-fast", status=1
    )
    [failure] = report["gates"][0]["failures"]
    assert failure["where"]["op"] == op
    plangate("replay", failure["replay"], "--target", faulty, status=1)
    plangate("replay", failure["replay"], "--target", "cpu")


# As a missing barrier would, it spoils layer 2's gate unless a transfer comes just before it.
UNTAPPED = """
    const pg_instruction* own = &prepared->instructions[at];
    if (at < prepared->count && own->layer == 2 && own->op == PG_DO_SILU_GATE &&
        own->role[0] == 'f' && !(next && run->transfers[next - 1].after == at))
      *(float*)buffer_bytes(own->inputs[0].buffer) = 3;
    if (at < prepared->count) status"""


def test_forward_bisects_what_only_an_untapped_run_shows(plangate, project):
    faulty = project("program.c", "    if (at < prepared->count) status", UNTAPPED)
    flags = ["--only", "forward", "--budget", 0.2, "--shrink-seconds", 60]
    [failure] = plangate("gate", TINY, "--target", faulty, *flags, status=1)["gates"][0]["failures"]
    assert "with no tap" in failure["place"]
    assert [failure["where"][key] for key in ("layer", "op", "role")] == [2, "silu_gate", "ffn_out"]
    assert failure["shrunk"].startswith("2 instructions, the last silu_gate of 416 columns; 1 row")
    plangate("replay", failure["replay"], "--target", faulty, status=1)
    plangate("replay", failure["replay"], "--target", "cpu")


def test_a_crash_in_a_segment_fails_its_gate_by_name(plangate, project):
    faulty = project(
        "rows.c", "  const float gain = 1 /", "  __builtin_trap();\n  const float gain = 1 /"
    )
    report = plangate(
        "gate", TINY, "--target", faulty, "--only", "kernels", "--fail-fast", status=1
    )
    [failure] = report["gates"][0]["failures"]
    assert (failure["refusal"], failure["where"]["op"]) == ("worker-crashed", "hadamard")
    plangate("replay", failure["replay"], "--target", faulty, status=1)


def test_a_table_that_is_not_whole_is_refused(plangate, project):
    assert (
        plangate.refused(
            "plan", TINY, "--program", "--target", project("program.c", ".execute = execute,", "")
        )
        == "plugin-symbol"
    )


def test_the_stored_case_replays_and_a_changed_one_is_refused(plangate, tmp_path):
    case = ROOT / "fixtures/cases/v1-segment.safetensors"
    plangate("replay", case)
    older = f"exec:{plangate.worker} --single-steps cpu"
    assert plangate.refused("replay", case, "--target", older) == "kernel-missing"
    changed = tmp_path / "case.safetensors"
    changed.write_bytes(case.read_bytes()[:-1] + b"\x55")
    assert plangate.refused("replay", changed) == "case-invalid"


def test_one_bench_takes_two_workers(plangate):
    targets = ",".join(f"exec:{plangate.worker} {flags} cpu" for flags in ("", "--single-steps"))
    table = plangate.text(
        "bench", TINY, "-p", 0, "-n", 2, "-r", 1, "--target", targets, "-o", "csv"
    )
    assert table.count("tg2") == 2


def test_programs_cross_a_pipe(plangate):
    worker = f"exec:{plangate.worker} --no-shared-memory --delay 0.1 cpu"
    flags = ["--target", worker, "--only", "forward,launches,draft,batch", "--budget", 0.2]
    assert program_of(plangate, TINY, "--target", worker)["decode_submissions"] == 1
    assert plangate("gate", "fixture:tiny-mtp", *flags)["bit_exact"]


def test_the_model_s_clock_agrees_with_its_estimate(plangate):
    flags = [TINY, "--target", "xdna-model"]
    estimate = plangate("estimate", *flags, "--depth", 0)
    [gate] = plangate("gate", *flags, "--only", "cost")["gates"]
    assert estimate["programs"]["submissions"] == 1 < estimate["submissions"]
    seconds = gate["figures"]["programs"]["seconds_per_token"]["value"]
    # The gate's tokens have a few positions behind them, whose keys are read too.
    deeper = plangate("estimate", *flags, "--depth", 64)["programs"]["seconds_per_pass"]
    assert estimate["programs"]["seconds_per_pass"] <= seconds <= deeper < 1.01 * seconds


def test_more_submissions_are_a_regression_and_fewer_are_not(plangate, tmp_path):
    flags = ["gate", TINY, "--target", "xdna-model", "--only", "cost", "--counts-only"]
    for name, cuts in [("whole", []), ("cut", ["--on-host", "rope"])]:
        plangate(*flags[:-1], *cuts, "--save-baseline", tmp_path / name)
    plangate(*flags, "--baseline", tmp_path / "cut")
    plangate(*flags, "--on-host", "rope", "--baseline", tmp_path / "whole", status=1)
