# SPDX-License-Identifier: Apache-2.0
"""Runs the README and the tutorials from their own text, and follows the manual's links.

CONTRIBUTING.md gives the conventions that those pages keep to.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from conftest import ROOT

README = ROOT / "README.md"
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("fixtures/*/README.md")])

FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
FAILING = re.compile(r"^(\S.*?) +# exits with (\d)( if .*)?$", re.MULTILINE)
HUB_ID = re.compile(r"HuggingFaceTB/[\w.-]+")
PORT = "8080"

# These build the project, which a test cannot do inside ctest.
SET_UP = ["scripts/demo", "scripts/test"]


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return FENCE.sub("", page.read_text())


def commands_of(block):
    return [line.split("#")[0].strip() for line in block.splitlines()]


def steps_of(text):
    """Each `sh` block but the set-up, with the lines that the page says it prints."""
    steps = []
    for language, block in FENCE.findall(text):
        if language == "text":
            steps[-1][1].extend(block.splitlines())
        elif commands_of(block) != SET_UP:
            assert language == "sh", f"a block of {language!r} would not be run:\n{block}"
            steps.append((block, []))
    return steps


def walks():
    """A tutorial is one walk. Each user's part of the README is another, after the opening."""
    opening, *parts = re.split(r"^### ", README.read_text(), flags=re.MULTILINE)
    named = {f"README-{part.split()[0].lower()}": opening + part for part in parts}
    named |= {page.stem: page.read_text() for page in TUTORIALS}
    assert len(named) == len(parts) + len(TUTORIALS)
    return [pytest.param(text, id=name) for name, text in named.items()]


def with_checked_status(block):
    def check(line):
        command, status, only_if = line.groups()
        allowed = f"[0{status}]" if only_if else status
        return f"status=0; {command} || status=$?; [[ $status == {allowed} ]]"

    return FAILING.sub(check, block)


def shows(output, line):
    """Spacing and numbers may differ, and three dots stand for anything."""

    def plain(text):
        return re.sub(r"\d+(\.\d+)?", "0", re.sub(r"[ \t]+", " ", text)).strip()

    pieces = re.split(r"(?<!\.)\.\.\.(?!\.)", line)
    return re.search(".*".join(re.escape(plain(piece)) for piece in pieces), plain(output))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.fixture
def checkout(plangate, tmp_path):
    """A folder that has the build where a checkout has it, and a newcomer's environment."""
    folder = tmp_path / "checkout"
    (folder / "build").mkdir(parents=True)
    for part in ["bin", "python"]:
        (folder / "build" / part).symlink_to(plangate.build.resolve() / part)
    # Downloads stay in the user's own cache, between runs. Packs do not.
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    plangate.env.setdefault("HF_HOME", str(caches / "huggingface"))
    # The pages must put plangate on both paths themselves. Debian's Python has NumPy.
    del plangate.env["PYTHONPATH"]
    plangate.env |= {"PATH": "/usr/bin:/bin", "no_proxy": "127.0.0.1", "LC_ALL": "C.UTF-8"}
    return folder


def skip_unless_downloaded(plangate, model):
    command = plangate.command("inspect", model, "--json")
    done = subprocess.run(command, env=plangate.env, capture_output=True)
    if json.loads(done.stdout).get("refused", {}).get("name") in ["download-failed", "hub-offline"]:
        pytest.skip(f"{model} cannot be downloaded")


def run_in_one_shell(blocks, folder, env):
    """Gives the shell's status, and the output of each block that started."""
    logs = [folder.with_name(f"block-{index}.log") for index in range(len(blocks))]
    script = "".join(
        f"exec >'{log}' 2>&1\n{with_checked_status(block)}"
        for log, block in zip(logs, blocks, strict=True)
    ).replace(PORT, free_port())
    shell = subprocess.Popen(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        status = shell.wait(timeout=900)
    finally:
        # A walk that fails half-way may have left its server running.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return status, [log.read_text() for log in logs if log.exists()]


@pytest.mark.parametrize("text", walks())
def test_a_reader_can_follow(text, plangate, checkout):
    steps = steps_of(text)
    blocks = [block for block, _ in steps]
    assert any("plangate " in block for block in blocks)
    for model in set(HUB_ID.findall("".join(blocks))):
        skip_unless_downloaded(plangate, model)
    status, outputs = run_in_one_shell(blocks, checkout, plangate.env)
    assert status == 0, f"this block failed:\n{blocks[len(outputs) - 1]}\n{outputs[-1]}"
    for (block, shown), output in zip(steps, outputs, strict=True):
        for line in shown:
            assert shows(output, line), f"{block}\ndid not print\n{line}\nbut\n{output}"


@pytest.mark.parametrize("page", [README, *TUTORIALS], ids=name_of)
def test_no_command_stands_in_a_block_that_is_not_run(page):
    assert not re.search(r"\n\n {4}\S|^ +```", prose_of(page), re.MULTILINE)


def test_ci_runs_the_commands_that_set_up():
    assert commands_of(FENCE.search(README.read_text())[2]) == SET_UP
    steps = re.search(r"for step in (.*?); do", (ROOT / ".ci/run").read_text(), re.DOTALL)[1]
    assert set(SET_UP) <= set(steps.split())
    # `pip install .` builds this wheel and installs it.
    assert "\npip install .\n" in (ROOT / "docs/python.md").read_text()
    install = (ROOT / "ci/install").read_text()
    assert re.search(r'pip wheel .*"\$root"$', install, re.MULTILINE)
    assert "use_package from-wheel" in install


def anchors_of(page):
    """As GitHub makes them."""
    anchors, seen = set(), Counter()
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        words = re.sub(r"\]\(.*?\)", "", heading).lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def links_of(page):
    """Each link within the project, as a file and an anchor."""
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    for link in re.findall(r"\]\(([^)\s]*)\)", prose):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_and_anchor_resolves():
    broken = [
        f"{name_of(page)}: {os.path.relpath(file, ROOT)}#{anchor}"
        for page in PAGES
        for file, anchor in links_of(page)
        if not (file.exists() and file.is_relative_to(ROOT))
        or (anchor and anchor not in anchors_of(file))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index, *(file for file, _ in links_of(index))}
    assert set(ROOT.glob("docs/**/*.md")) <= listed


def test_every_page_that_the_code_names_exists():
    sources = [
        file
        for folder in ["bench", "ci", "engine", "gates", "oracle", "scripts", "targets"]
        for file in (ROOT / folder).rglob("*")
        if file.suffix in [".c", ".cl", ".cmake", ".cpp", ".h", ".md", ".py", ".yaml"]
    ]
    named = {
        name for file in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())
    }
    assert named
    assert not [name for name in named if not (ROOT / name).exists()]
