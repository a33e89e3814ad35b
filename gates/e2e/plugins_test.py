# SPDX-License-Identifier: Apache-2.0
import json
import struct
import subprocess

import numpy as np
import pytest

TINY = "fixture:tiny"
SUBMIT = "(void)receipts;"


@pytest.fixture
def build(plangate, tmp_path):
    """Builds the project that new-target writes, with `old` replaced by `new`."""
    plangate("new-target", tmp_path / "mine")

    def with_change(old="", new=""):
        library = tmp_path / f"lib{abs(hash(new))}.so"
        text = "".join((tmp_path / "mine" / name).read_text() for name in ["gemv.c", "target.c"])
        assert old in text
        flags = ["-O2", "-shared", "-fPIC", '-DTARGET_NAME="mine"', "-I", tmp_path / "mine"]
        source = "".join(f"#include <{name}.h>\n" for name in ["fenv", "stdio", "unistd"])
        source += text.replace(old, new, 1)
        command = ["cc", *flags, "-xc", "-", "-lm", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return library

    return with_change


@pytest.mark.parametrize("flags", [[], ["--all-ops"]])
def test_a_new_project_builds_and_passes(plangate, tmp_path, flags):
    library = plangate("new-target", tmp_path / "my npu", *flags)["library"]
    for command in [["-S", ".", "-B", "build"], ["--build", "build"]]:
        subprocess.run(["cmake", *command], cwd=tmp_path / "my npu", check=True)
    report = plangate("gate", TINY, "--target", tmp_path / "my npu" / library, "--budget", 0.3)
    assert report["bit_exact"]
    assert plangate.refused("new-target", tmp_path / "my npu") == "output-exists"


def read_case(path):
    with open(path, "rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        data = file.read()
    types = {"I8": "i1", "U8": "u1", "I32": "i4", "I64": "i8", "F32": "f4"}
    case = json.loads(header.pop("__metadata__")["case"])
    return case, {
        name: np.frombuffer(data[slice(*t["data_offsets"])], types[t["dtype"]]).reshape(t["shape"])
        for name, t in header.items()
    }


def test_a_fault_is_found_saved_and_replayed(plangate, build, tmp_path):
    broken = build("n < outputs &&", "n < (outputs > 32 ? outputs / 32 * 32 : outputs) &&")
    report = plangate("gate", TINY, "--target", broken, "--report", tmp_path / "r", status=1)
    assert report == json.loads((tmp_path / "r/report.json").read_text())
    gates = {gate["name"]: gate for gate in report["gates"]}
    where = gates["forward"]["failures"][0]["where"]
    assert (where["token"], where["op"], where["column"]) == (0, "lm_head", 480)
    failure = gates["kernels"]["failures"][0]
    assert failure["pattern"] == "the last partial tile: unwritten"
    plangate("replay", failure["replay"], "--target", broken, status=1)
    plangate("replay", failure["replay"], "--target", build())
    row = plangate("bench", TINY, "--target", broken, "-p", 0, "-n", 2, status=1)["rows"][0]
    assert row["tokens_per_second"] is None


def test_a_stored_case_can_be_worked_out_in_numpy(plangate):
    case, t = read_case(plangate.root / "fixtures/cases/v1-gemv.safetensors")
    assert case["launches"][0]["cols"] <= case["weights"][0]["group"]
    unit = 2.0 ** (t["weights.0.exponents"].astype(int) - 23)
    aligned = np.trunc(t["weights.0.scales"][:, 0] / unit).astype(np.int64)
    dots = t["launches.0.codes"].astype(np.int64) @ t["weights.0.codes"].astype(np.int64).T
    sums = dots * t["launches.0.multipliers"] * aligned
    floats = sums.astype("f4") * (unit.astype("f4") * t["launches.0.scales"])
    assert (
        t["launches.0.expected.out0"] == (sums if case["launches"][0]["exact"] else floats)
    ).all()


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("abort();", "worker-crashed"),
        ("pause();", "worker-timeout"),
        ('dprintf(3, "nonsense on the pipe");', "worker-protocol"),
        ("((char*)ops->gemv.out[0])[-1] = 0;", "target-overrun"),
    ],
)
def test_a_target_that_breaks_fails_by_name_and_the_run_goes_on(plangate, build, statement, name):
    broken = build(SUBMIT, f"if (ops->rows == 4) {statement}")
    options = ["--only", "plan,kernels,launches", "--timeout", 1 if "pause" in statement else 20]
    report = plangate("gate", TINY, "--target", broken, *options, "--budget", 0.1, status=1)
    assert [gate["outcome"] for gate in report["gates"]] == ["pass", "fail", "fail"]
    assert report["gates"][1]["failures"][0]["refusal"] == name


QUICK = ["--only", "kernels", "--fail-fast", "--shrink-seconds", 0]
PEEK = "(void)*(const volatile char*)"


@pytest.mark.parametrize(
    ("old", "new", "name", "words"),
    [
        (SUBMIT, PEEK + "(ops->gemv.scales + ops->rows);", "target-overrun", "read from 0 past"),
        (SUBMIT, PEEK + "(ops->gemv.codes - 1);", "target-overrun", "read 1 bytes before"),
        (
            "row->exponent = ",
            PEEK + "(matrix->data + t->bytes); row->exponent = ",
            "target-overrun",
            "its weights",
        ),
        (SUBMIT, "fesetround(FE_UPWARD);", "target-float-mode", "after submit"),
        ("*target = NULL;", "fesetround(FE_UPWARD);", "target-float-mode", "after open"),
    ],
)
def test_a_fault_that_leaves_the_bits_right_fails_by_name(plangate, build, old, new, name, words):
    broken = build(old, new)
    failure = plangate("gate", TINY, "--target", broken, *QUICK, status=1)["gates"][0]["failures"][
        0
    ]
    assert (failure["refusal"], words in failure["message"]) == (name, True), failure
    if "replay" in failure:
        plangate("replay", failure["replay"], "--target", broken, status=1)
        plangate("replay", failure["replay"], "--target", build())


def test_the_soak_finds_a_wrapping_counter_and_a_leak(plangate, build):
    wraps = build(SUBMIT, "static uint16_t ticket; if (++ticket == 0) return PG_OK;")
    failure = plangate("gate", TINY, "--target", wraps, *QUICK, status=1)["gates"][0]["failures"][0]
    assert failure["place"].startswith("soak")
    plangate("replay", failure["replay"], "--target", wraps, status=1)
    leaks = build(SUBMIT, "static void* volatile lost; lost = malloc(8);")
    failure = plangate("gate", TINY, "--target", leaks, *QUICK, status=1)["gates"][0]["failures"][0]
    assert failure["refusal"] == "target-leak"


def test_coverage_is_counted_against_the_dimensions(plangate, build):
    flags = ["--target", build(), "--only", "kernels", "--budget", 0.05]
    (gemv,) = plangate("gate", TINY, *flags)["gates"][0]["figures"]["dimensions"]
    assert 0 < gemv["pairs"]["covered"] < gemv["pairs"]["planned"]
    assert {"component", "role", "layer", "loading"} < {d["name"] for d in gemv["dimensions"]}


def test_a_plug_in_may_print(plangate, build):
    plangate("gate", TINY, "--target", build(SUBMIT, 'puts("hello");'), "--only", "launches")


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("= PG_ABI_VERSION", "= 7", "plugin-abi"),
        ("pg_api* plangate_target(void) {", "pg_api* other(void) {", "plugin-symbol"),
        (".submit = submit,", "", "plugin-symbol"),
        (".ops = PG_BIT(PG_GEMV)", ".ops = PG_BIT(PG_GEMV) | PG_BIT(PG_GDN_STEP)", "plugin-caps"),
        ("PG_BIT(PG_T2) | ", "", "kernel-missing"),
        (".max_rows = 1024", ".max_rows = 16", "target-limit"),
    ],
)
def test_a_plug_in_that_cannot_serve_is_refused(plangate, build, old, new, name):
    library = build(old, new)
    assert plangate.refused("gate", TINY, "--target", library) == name
    assert plangate.refused("run", TINY, "--target", library, "--ids", 1) == name


def test_a_float_kernel_passes_within_the_tolerance(plangate, build):
    exact = "(float)sum * (unit * op->scales[m])"
    floats = build(exact, "(float)((double)sum * unit) * op->scales[m]")
    flags = ["--target", floats, "--only", "kernels", "--fail-fast", "--budget", 0.2]
    assert plangate("gate", TINY, *flags, "--tolerance")["verdict"] == "pass_within_tolerance"
    plangate("gate", TINY, *flags, "--shrink-seconds", 0, status=1)


@pytest.mark.parametrize("bits", [24, 11, 8])
def test_no_tolerance_hides_one_dropped_term(plangate, build, bits):
    term = "dot += row->codes[k] * codes[k];"
    faulty = build(term, f"if (padded != 17408 || k != 9001) {term}")
    flags = ["--only", "kernels", "--fail-fast", "--shrink-seconds", 0, "--tolerance-bits", bits]
    report = plangate("gate", TINY, "--target", faulty, *flags, status=1)
    assert "17408 inputs" in report["gates"][0]["failures"][0]["place"]


def test_a_tolerance_says_that_subnormals_are_flushed(plangate, build):
    exact = "(float)sum * (unit * op->scales[m]);"
    out = "((float*)out)[m * outputs + n]"
    flushing = build(exact, f"{exact} if (fabsf({out}) < 0x1p-126F) {out} = 0;")
    flags = ["--target", flushing, "--only", "kernels", "--budget", 0.2, "--tolerance"]
    [gate] = plangate("gate", TINY, *flags)["gates"]
    assert gate["figures"]["flushes_subnormals"]
    assert "flushes subnormal results" in gate["summary"]


def test_a_small_target_passes_within_its_caps(plangate, build):
    small = build(".max_rows = 1024", ".max_rows = 4")
    assert plangate("gate", TINY, "--target", small, "--max-rows", 4, "--budget", 0.1)["bit_exact"]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("tensors.h", "handles[i] = ", "tensor->info.group = block->tensors->group; handles[i] = "),
        ("steps.c", "0x7e00 : 0x7c00", "0x7e00 : 0x7bff"),
        (
            "steps.c",
            "at = new_branch ? op->sequence.parents[at]",
            "at = new_branch && at < 64 ? op->sequence.parents[at]",
        ),
        ("steps.c", "const float e = ", "if (x < -20) return 0; const float e = "),
        ("target.c", "(target, to, to_offset, ", "(target, to, (uint32_t)to_offset, "),
        ("target.c", "from_offset), bytes)", "from_offset), bytes % (1 << 20))"),
        ("target.c", "run(&ops[i])", "run(&ops[count - 1 - i])"),
        ("target.c", "i < count &&", "i < count && i < 64 &&"),
    ],
)
def test_faults_beyond_the_catalogue_are_caught(plangate, tmp_path, file, old, new):
    plangate("new-target", tmp_path / "p", "--all-ops")
    text = (tmp_path / "p" / file).read_text()
    assert old in text
    (tmp_path / "p" / file).write_text(text.replace(old, new, 1))
    flags = ["-O3", "-shared", "-fPIC", '-DTARGET_NAME="p"', "-lm", "-o", tmp_path / "p.so"]
    subprocess.run(["cc", *(tmp_path / "p").glob("*.c"), *flags], check=True)
    plangate("gate", TINY, "--target", tmp_path / "p.so", *QUICK, status=1)


def test_kept_answers_hide_no_fault_and_the_last_failure_goes_first(plangate, build):
    wrong = build(SUBMIT, SUBMIT + " if (ops[0].rows == 5) return PG_OK;")
    forward = ["gate", TINY, "--only", "forward", "--shrink-seconds", 0]
    plangate(*forward)
    plangate(*forward, "--target", build(SUBMIT, SUBMIT + " return PG_OK;"), status=1)

    gate = ["gate", TINY, "--target", wrong, "--fail-fast", "--shrink-seconds", 0]
    first, second = (
        {each["name"]: each for each in plangate(*gate, status=1)["gates"]} for _ in range(2)
    )
    assert list(first) == list(second)
    assert (first["plan"]["outcome"], second["plan"]["outcome"]) == ("pass", "skipped")
    assert first["kernels"]["failures"][0]["place"] == second["kernels"]["failures"][0]["place"]
    assert first["kernels"]["target_cases"] > second["kernels"]["target_cases"]
