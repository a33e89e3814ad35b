# SPDX-License-Identifier: Apache-2.0
"""`bench`: its combinations, its tables and pages, and its saved results."""

import csv
import itertools
import json
import os
import re
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest
from conftest import ROOT
from releases import MODEL, build_plugin

TINY = "fixture:tiny"
DENSE = "fixture:tiny-dense"
QUICK = ["-p", 0, "-n", 2, "-r", 1, "-t", 1]
SAMPLES = ROOT / "fixtures/benchmarks"
SCHEMA = json.loads((ROOT / "docs/schemas/bench.schema.json").read_text())


def markdown_rows(text):
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    heading, *rows = [
        [re.sub(r"\\(.)", r"\1", cell.strip()) for cell in line.split("|")[1:-1]] for line in lines
    ]
    return [dict(zip(heading, row, strict=True)) for row in rows]


def elements(page, name):
    return [ElementTree.fromstring(x) for x in re.findall(f"<{name}>.*?</{name}>", page, re.DOTALL)]


def page_rows(page):
    heading, *rows = [[cell.text for cell in row] for row in elements(page, "tr")]
    return [dict(zip(heading, row, strict=True)) for row in rows]


@pytest.fixture
def saved(tmp_path):
    def write(result):
        (tmp_path / "saved.json").write_text(json.dumps(result))
        return tmp_path / "saved.json"

    return write


def test_bench_has_a_verified_row_for_each_test(plangate):
    args = ["bench", TINY, "-p", 4, "-n", 4, "-d", "0,20", "-t", "1,2", "-r", 1]
    rows = plangate(*args, "--profile")["rows"]
    assert [row["test"] for row in rows] == ["pp4", "tg4", "pp4@d20", "tg4@d20"] * 2
    assert all(row["verified"] and row["tokens_per_second"] > 0 and row["profile"] for row in rows)
    table = list(csv.DictReader(plangate.text(*args, "-o", "csv").splitlines()))
    assert [row["basis"] for row in table] == ["measured"] * 8


def test_bench_takes_a_peers_best_setting(plangate, tmp_path):
    peer = tmp_path / "llama-bench"
    peer.write_text(
        '#!/bin/sh\ncase "$*" in *fast*) t=200;; *) t=100;; esac\n'
        'echo "[{\\"n_prompt\\": 4, \\"n_gen\\": 0, \\"samples_ts\\": [$t]}]"\n'
    )
    peer.chmod(0o755)
    against = ["--against", peer, "--against-model", peer, "--against-args", "slow;fast"]
    (row,) = plangate("bench", TINY, "-p", 4, "-n", 0, "-r", 2, *against)["rows"]
    assert (row["peer_settings"], row["peer_tokens_per_second"]) == ("fast", 200)
    assert row["ratio"] == pytest.approx(np.sqrt(np.prod(row["samples"])) / 200, rel=1e-5)
    assert row["ratio_low"] <= row["ratio"] <= row["ratio_high"]


def test_each_model_is_held_to_its_own_peer(plangate, tmp_path):
    peer = tmp_path / "llama-bench"
    peer.write_text(
        '#!/bin/sh\n[ "$1" = -m ] || exit 0\n'
        'echo "[{\\"n_prompt\\": 0, \\"n_gen\\": 2, \\"samples_ts\\": [$(cat "$2")]}]"\n'
    )
    peer.chmod(0o755)
    args = ["bench", DENSE, "--weights", "i4,i8", *QUICK, "-r", 2, "--against", peer]
    for name, speed in (("q4", 400), ("q8", 800)):
        assert plangate.refused(*args) == "usage"
        (tmp_path / name).write_text(str(speed))
        args += ["--against-model", tmp_path / name]
    rows = plangate(*args)["rows"]
    found = [(row["weights"], row["peer_model"], row["peer_tokens_per_second"]) for row in rows]
    assert found == [("i4", "q4", 400), ("i8", "q8", 800)]


def test_every_combination_is_a_row_that_says_what_it_is(plangate, saved):
    lists = ["--weights", "i4,i8", "--kv", "f16,int8", "-t", "1,2"]
    result = plangate("bench", DENSE, TINY, *QUICK, "-r", 2, *lists)
    jsonschema.validate(result, SCHEMA)
    rows = result["rows"]
    wanted = list(itertools.product([DENSE, TINY], ["i4", "i8"], ["f16", "int8"], [1, 2]))
    assert [(row["model"], row["weights"], row["kv"], row["threads"]) for row in rows] == wanted
    # The labels are those of what ran: each combination reads its own number of bytes.
    assert len({row["bytes_per_token"] for row in rows}) == 8
    version = plangate.text("--version").split()[1]
    assert {(row["program_version"], row["processor"]) for row in rows} == {
        (version, result["processor"])
    }

    def show(style):
        return plangate.text("bench", "--from", saved(result), "-o", style)

    assert json.loads(show("json")) == result
    keys = ["model", "weights", "kv", "target", "threads", "processor", "program_version", "basis"]
    headings = [{"kv": "cache", "program_version": "version"}.get(key, key) for key in keys]
    labels = [[str(row[key]) for key in keys] for row in rows]
    assert [[row[k] for k in keys] for row in csv.DictReader(show("csv").splitlines())] == labels
    for style, read in (("md", markdown_rows), ("html", page_rows)):
        table = read(show(style))
        assert [[row[key] for key in headings] for row in table] == labels
        first = np.median(rows[0]["samples"]), np.std(rows[0]["samples"], ddof=1)
        shown = [float(each) for each in table[0]["tokens/s"].split(" ± ")]
        assert shown == pytest.approx(first, abs=0.02)
        assert "the median of 2 interleaved rounds, ± their standard deviation" in show(style)


def test_every_round_visits_every_model(plangate, tmp_path):
    log = tmp_path / "log"
    # The plug-in logs the size of each head that it runs, which differs between the models.
    line = "(void)receipts;"
    note = f"""int open(const char*, int, ...), dprintf(int, const char*, ...);
        static int file;
        if (!file) file = open("{log}", {os.O_WRONLY | os.O_CREAT | os.O_APPEND}, 0600);
        if (!strcmp(ops->role, "head")) dprintf(file, "%u ", ops->gemv.outputs[0]);"""
    target = build_plugin(tmp_path / "mine.so", "mine", line, line + note)
    plangate("bench", DENSE, MODEL, *QUICK, "-r", 3, "--target", target)
    turns = [size for size, _ in itertools.groupby(log.read_text().split())]
    assert len(set(turns)) == 2 and turns == turns[:2] * 4  # The verified run, and three rounds.


def test_weights_are_named_even_when_they_were_not_asked_for(plangate):
    packs = [ROOT / f"fixtures/packs/v1-{kind}" for kind in ("i4", "i8")]
    rows = plangate("bench", DENSE, *packs, *QUICK)["rows"]
    assert [(row["weights"], row["kv"]) for row in rows] == [(w, "f16") for w in ("i8", "i4", "i8")]
    (row,) = plangate("bench", DENSE, "--weights", "i4", "--group", 64, *QUICK)["rows"]
    assert row["weights"] == "i4/64"


def test_one_round_claims_no_spread(plangate):
    text = plangate.text("bench", TINY, *QUICK)
    assert "±" not in text and "a single round" in text


def test_two_targets_of_one_name_are_told_apart(plangate):
    specs = [f"exec:{plangate.worker} {flags}cpu" for flags in ("", "--single-steps ")]
    table = markdown_rows(plangate.text("bench", TINY, *QUICK, "--target", ",".join(specs)))
    assert ["--single-steps" in row["target"] for row in table] == [False, True]


@pytest.mark.parametrize("name", ["v1-one-model", "v1-two-models"])
def test_stored_results_still_render(plangate, name):
    file = SAMPLES / f"{name}.json"
    result = json.loads(file.read_text())
    jsonschema.validate(result, SCHEMA)
    speeds = [row["tokens_per_second"] for row in result["rows"]]
    for style, read in (("md", markdown_rows), ("html", page_rows)):
        table = read(plangate.text("bench", "--from", file, "-o", style))
        assert [row["tokens/s"].split()[0] for row in table] == [f"{each:.2f}" for each in speeds]
        assert (table[0]["model"], table[0]["processor"]) == (TINY, result["processor"])
        assert (table[0]["weights"] == "not recorded") == (name == "v1-one-model")
    lines = plangate.text("bench", "--from", file, "-o", "csv").splitlines()
    assert [float(row["tokens_per_second"]) for row in csv.DictReader(lines)] == speeds
    # Scripts may count the released columns.
    released = json.loads((SAMPLES / "v1-one-model.json").read_text())["rows"][0]
    assert lines[0].split(",")[:21] == list(released)[:21]


def test_the_charts_put_each_speed_at_its_share_of_the_limits(plangate, saved):
    result = json.loads((SAMPLES / "v1-one-model.json").read_text())
    speeds = {"tg8": 10, "pp4": 100, "pp16": 1000, "tg8@d32": 5, "pp4@d32": 50, "pp16@d32": 500}
    for row in result["rows"]:
        row |= {"tokens_per_second": speeds[row["test"]], "read_share": 0.5, "compute_share": 0.1}
    page = plangate.text("bench", "--from", saved(result), "-o", "html")
    by_rows, *by_depth = elements(page, "figure")
    assert len(by_depth) == 3 and not re.search(r"<script|src=|href=", page)

    def heights(figure, dashes):
        lines = figure.find("svg").findall(f"polyline[@stroke-dasharray='{dashes}']")
        return [float(pair.split(",")[1]) for pair in lines[-1].get("points").split()]

    speed, memory, compute = (np.array(heights(by_rows, d)) for d in ("none", "7 4", "2 3"))
    decade = speed[0] - speed[1]
    assert decade > 0 and speed[1] - speed[2] == pytest.approx(decade, abs=0.2)
    assert speed - compute == pytest.approx([decade] * 3, abs=0.2)
    assert speed - memory == pytest.approx([decade * np.log10(2)] * 3, abs=0.2)
    # Half the speed is half as high, and its limit is level with the speed at no depth.
    assert heights(by_depth[0], "7 4")[1] == pytest.approx(heights(by_depth[0], "none")[0], abs=0.2)


def test_a_saved_results_text_stays_text(plangate, saved):
    result = json.loads((SAMPLES / "v1-two-models.json").read_text())
    keys = ["model", "weights", "kv", "target", "processor", "program_version", "verified_by"]
    for row in result["rows"]:
        row |= dict.fromkeys(keys, "=x|<b>\nFORGED")
    result["rows"][1] |= {"verified": False, "problem": "<b>\nFORGED"}
    result["rows"][0]["profile"] = [{"role": "<b>", "op": "<b>", "seconds_per_token": 1}]
    for style in ("md", "html", "csv"):
        text = plangate.text("bench", "--from", saved(result), "-o", style, status=1)
        assert "FORGED" in text and ("<b>" not in text or style == "csv")
        assert style == "html" or not re.search(r"^FORGED|(^|,)=", text, re.MULTILINE)


@pytest.mark.parametrize(
    "change", [{"samples": []}, {"samples": [0]}, {"test": "x"}, {"depth": 3}, {"verified": False}]
)
def test_a_damaged_result_is_refused(plangate, saved, change):
    result = json.loads((SAMPLES / "v1-two-models.json").read_text())
    result["rows"][2] |= change
    refusal = plangate("bench", "--from", saved(result), status=2)["refused"]
    assert refusal["name"] == "report-invalid" and "rows[2]" in refusal["detail"]


def test_what_cannot_be_timed_or_shown_is_refused(plangate, saved):
    file = SAMPLES / "v1-two-models.json"
    for args in (
        [],
        [""],
        [TINY, "--from", file],
        ["--from", file, "-t", 1],
        [TINY, "--weights", "i4,i5"],
        [TINY, "--kv", ""],
        [TINY, "--weights", "i4,float", "--group", 64],
    ):
        assert plangate.refused("bench", *args) == "usage"
    result = json.loads(file.read_text())
    assert plangate.refused("bench", "--from", saved(result | {"rows": []})) == "report-invalid"
    newer = saved(result | {"version": 2})
    assert plangate.refused("bench", "--from", newer) == "version-unsupported"
