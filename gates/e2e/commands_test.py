# SPDX-License-Identifier: Apache-2.0
import json
import re
import subprocess

import jsonschema
import numpy as np
import pytest

TINY = "fixture:tiny"


def test_logits_are_identical_on_every_target(plangate, tmp_path):
    files = set()
    ids = ",".join(str(i * 7 % 509) for i in range(140))
    pipe = f"exec:{plangate.worker} --no-shared-memory cpu"
    for target in ["oracle", "cpu:scalar", "cpu", f"exec:{plangate.worker} cpu", pipe]:
        for threads in [1, 2]:
            options = ["--target", target, "--threads", threads, "--logits", tmp_path / "l"]
            plangate("run", TINY, "--ids", ids, "-n", 2, *options)
            files.add((tmp_path / "l").read_bytes())
    assert [len(file) for file in files] == [140 * 509 * 4]


def test_a_pack_runs_like_its_source_in_either_tile_order(plangate, tmp_path):
    expected = plangate("run", TINY, "--prompt", "a cat", "-n", 8)
    for order in ["lanes", "row_major"]:
        packed = plangate("pack", TINY, "-o", tmp_path / "p", "--tile-order", order)
        assert packed["lossless"]
        assert packed["bytes"] == (tmp_path / "p/model.q4nx").stat().st_size
        assert plangate("run", tmp_path / "p", "--prompt", "a cat", "-n", 8) == expected


def test_inspect_writes_a_tensor_as_stored(plangate, tmp_path):
    name = "lm_head.weight"
    listed = plangate("inspect", TINY, "--tensor", name, "--to", tmp_path / "w")["tensors"]
    assert [(each["kind"], each["shape"]) for each in listed] == [("t2", [509, 256])]
    groups = np.abs(np.fromfile(tmp_path / "w", "f4").reshape(-1, 128))
    assert ((groups == 0) | (groups == groups.max(axis=1, keepdims=True))).all()


def test_a_changed_byte_fails_codec_and_stops_run(plangate, tmp_path):
    plangate("pack", TINY, "-o", tmp_path / "p")
    with open(tmp_path / "p/model.q4nx", "r+b") as container:
        container.seek(200_000)
        container.write(b"\xff")
    assert plangate("gate", tmp_path / "p", "--only", "codec", status=1)["verdict"] == "fail"
    assert plangate.refused("run", tmp_path / "p", "--ids", 1) == "checksum-mismatch"


@pytest.mark.parametrize(
    ("args", "name"),
    [
        (["run", TINY], "usage"),
        (["run", TINY, "--ids", "1,x"], "usage"),
        (["run", TINY, "--ids", "1", "-n", "4097"], "context-exceeded"),
        (["run", TINY, "--prompt", ""], "prompt-empty"),
        (["run", "./absent", "--ids", "1"], "file-missing"),
        (["run", "fixture:tiny-dense", "--weights", "t2", "--ids", "1"], "not-ternary"),
        (["gate", TINY, "--target", "oracle"], "target-unknown"),
        (["gate", TINY, "--only", "kernel"], "gate-unknown"),
        (["frobnicate"], "usage"),
    ],
)
def test_refusals(plangate, args, name):
    assert plangate.refused(*args) == name


def test_plans_fit_their_schema(plangate):
    schema = json.loads((plangate.root / "docs/schemas/plan.schema.json").read_text())
    plans = [json.loads(path.read_text()) for path in plangate.root.glob("fixtures/plans/*.json")]
    assert len(plans) == 5
    plans += [plangate("plan", f"{TINY}-{name}") for name in ["moe", "rotated"]]
    for plan in [*plans, plangate("plan", "fixture:tiny-dense", "--weights", "float")]:
        jsonschema.validate(plan, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**plans[0], "kv": {"dtype": "f8"}}, schema)


def test_the_reference_page_is_current(plangate):
    assert plangate.text("reference") == (plangate.root / "docs/reference.md").read_text()


def test_cmake_knows_the_programs_gates(plangate, tmp_path):
    def configure(gates):
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.25)\nproject(user NONE)\nenable_testing()\n"
            "add_executable(plangate::program IMPORTED)\n"
            "set_property(TARGET plangate::program PROPERTY IMPORTED_LOCATION /bin/true)\n"
            f'include("{plangate.build}/gates.cmake")\nplangate_add_gates(own MODEL m {gates})\n'
            'get_directory_property(tests TESTS)\nmessage(STATUS "${tests}")\n'
        )
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build"]
        done = subprocess.run(command, capture_output=True, text=True)
        return set(re.findall(r"\bown\.(\w+)", done.stdout)), done.stderr

    section = plangate.text("reference").split("## ")[1]
    known = re.findall(r"^\| `(\w+)`", section, flags=re.MULTILINE)
    assert configure("GATES " + " ".join(known)) == (set(known), "")
    jobs = plangate("gate", TINY, "--list")["jobs"]
    assert configure("") == ({job["gate"] for job in jobs}, "")
    assert "there is no gate vibes" in configure("GATES plan vibes")[1]


def test_the_listed_program_has_the_ledgers_submissions(plangate):
    for flags in ([], ["--on-host", "attn_step,lm_head"], ["--target", "xdna-model"]):
        program = plangate("plan", "fixture:tiny", "--program", *flags)
        report = plangate("gate", "fixture:tiny", "--only", "launches", *flags)
        counted = report["gates"][0]["figures"]
        assert program["decode_submissions"] == counted["submissions_per_token"]
        of_a_token = [
            each
            for each in program["instructions"]
            if program["segments"][each["segment"]]["routine"] != "commit"
        ]
        on_target = [each["op"] for each in of_a_token if each["executor"] == "target"]
        launched = {"gemv", "float_gemv", "attn_step", "gdn_step", "lm_head"}
        assert sum(op in launched for op in on_target) == counted["launches_per_token"]
    assert "gdn_step" in plangate.text("plan", "fixture:tiny", "--program")
    assert plangate.refused("plan", "fixture:tiny", "--program", "--target", "oracle") == (
        "target-unknown"
    )
