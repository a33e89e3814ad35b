# SPDX-License-Identifier: Apache-2.0
"""What the tests of reports and sign-offs share."""

import html
import re
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "fixtures/packs/v1-i8"
WAIVER = "waivers: [{{gate: {}, reason: {}, expires: {}}}]"


class Release:
    """Runs a policy into tmp_path/report."""

    def __init__(self, plangate: Any, tmp_path: Path) -> None:
        plangate("keygen", "-o", tmp_path / "ours")
        self.plangate = plangate
        self.policy = tmp_path / "policy.yaml"
        self.folder = tmp_path / "report"
        self.gate = ["gate", "--policy", self.policy, "--report", self.folder]
        self.sign = ["signoff", self.folder, "--key", tmp_path / "ours.key"]
        self.verify = ["verify", self.folder, "--trust", tmp_path / "ours.pub"]

    def write(
        self,
        rest: str = "",
        models: str = f"[{MODEL}]",
        targets: str = "[cpu]",
        gates: str = "[plan, launches]",
    ) -> None:
        text = f"version: 1\nmodels: {models}\ntargets: {targets}\ngates: {gates}\n{rest}"
        self.policy.write_text(text)

    def __call__(self, rest: str = "", status: int = 0, *lists: str, **named_lists: str) -> Any:
        self.write(rest, *lists, **named_lists)
        return self.plangate(*self.gate, status=status)


def read_forms(folder: Path) -> list[str]:
    """The Markdown, the page and the JUnit file, with their escapes undone."""
    markdown = re.sub(r"\\(.)", r"\1", (folder / "summary.md").read_text())
    markup = [html.unescape((folder / name).read_text()) for name in ("report.html", "junit.xml")]
    return [markdown, *markup]


def files_in(folder: Path) -> dict[str, bytes]:
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def build_plugin(library: Path, name: str, old: str = "", new: str = "") -> Path:
    """The smallest example, calling itself `name`, with `old` replaced by `new`."""
    examples = ROOT / "targets/examples"
    text = "".join((examples / file).read_text() for file in ("gemv.c", "gemv_only/target.c"))
    assert old in text
    literal = "".join(f"\\{byte:03o}" for byte in name.encode())
    source = f'#define TARGET_NAME "{literal}"\n' + text.replace(old, new, 1)
    flags = ["-O1", "-shared", "-fPIC", f"-I{examples}", f"-I{ROOT}/engine/include/plangate"]
    command = ["cc", *flags, "-xc", "-", "-lm", "-o", str(library)]
    subprocess.run(command, input=source, text=True, check=True)
    return library
