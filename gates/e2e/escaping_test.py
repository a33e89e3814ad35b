# SPDX-License-Identifier: Apache-2.0
"""Text from a target, a policy or a file's name stays text, wherever it is printed."""

import csv
import json
import os
import pty
import re
import subprocess

import pytest
from conftest import PROGRAM
from releases import MODEL, WAIVER, Release, build_plugin

ATTACK = "=cmd()|<b>*x*\nFORGED\r\x1b[2J\x9b\u202e"


def assert_tame(text):
    assert "FORGED" in text
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]|^FORGED", text, re.MULTILINE)


def output(plangate, *args, **options):
    command = plangate.command(*args)
    done = subprocess.run(command, env=plangate.env, capture_output=True, **options)
    return (done.stdout + done.stderr).decode()


def test_a_plugins_name(plangate, tmp_path):
    library = build_plugin(tmp_path / "mine.so", ATTACK, ".max_rows = 1024", ".max_rows = 128")
    target = ["--target", library]
    bench = ["bench", MODEL, *target, "-p", 0, "-n", 2, "-r", 1, "-o"]
    table = output(plangate, *bench, "csv")
    assert_tame(table)
    assert next(csv.DictReader(table.splitlines()))["target"].startswith("'=cmd()")
    markdown = output(plangate, *bench, "md")
    assert_tame(markdown)
    assert r"\=cmd()\|\<b\>\*x\*" in markdown
    assert_tame(output(plangate, "gate", MODEL, *target, "--only", "plan"))
    assert_tame(output(plangate, "gate", MODEL, *target, "--max-rows", 256, "--only", "plan"))


def test_a_policys_names_and_reasons(plangate, tmp_path):
    release, name = Release(plangate, tmp_path), json.dumps(ATTACK)
    release.write(
        WAIVER.format("math", name, "2999-01-01"),
        f"[{{model: {MODEL}, name: {name}}}]",
        f"[{{target: cpu, name: {name}}}]",
        "[plan, math]",
    )
    for command in (
        [*release.gate, "--list"],
        release.gate,
        ["merge", release.folder, "-o", tmp_path / "all"],
        release.sign,
        [*release.verify, "--model", MODEL],
    ):
        assert_tame(output(plangate, *command))
    assert_tame((release.folder / "summary.md").read_bytes().decode())


def test_a_files_name_in_a_refusal(plangate):
    assert_tame(output(plangate, "gate", f"./{ATTACK}"))
    assert ATTACK in plangate("gate", f"./{ATTACK}", status=2)["refused"]["detail"]


def test_a_terminal_gets_no_escape_from_any_command(plangate, tmp_path):
    screen, device = pty.openpty()
    command = plangate.command("keygen", "-o", tmp_path / "a\x1b[2J")
    subprocess.run(command, env=plangate.env, stdout=device, check=True)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(device)
    assert b"\x1b" not in shown and rb"a\u001b[2J" in shown


@pytest.mark.parametrize("name", ["-x", "a\n'b\" $(c) \\ 100%\x1b"])
def test_a_printed_replay_command_runs(plangate, tmp_path, name):
    (tmp_path / name).mkdir()
    build_plugin(tmp_path / name / "mine.so", "mine", "n < outputs &&", "n + 1 < outputs &&")
    flags = [f"--target={name}/mine.so", f"--report={name}/r", "--lease=-board", "--fail-fast"]
    text = output(plangate, "gate", MODEL, "--only", "forward", *flags, cwd=tmp_path)
    command = re.search(r"^  replay   (.*)$", text, re.MULTILINE)[1]
    env = plangate.env | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=env, capture_output=True)
    assert done.returncode == 1 and b"the fault is still there" in done.stdout


def test_a_files_name_in_notices_and_results(plangate, tmp_path):
    pack = tmp_path / ATTACK
    for command in (
        ["pack", "fixture:tiny-dense", "--weights", "float", "-o", pack],
        ["run", pack, "--weights", "i8", "--ids", 1, "-n", 0],
        ["keygen", "-o", pack],
    ):
        assert_tame(output(plangate, *command))
