# SPDX-License-Identifier: Apache-2.0
"""What an audit or a gate run found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plangate._program import PathLike, flags_of, run


def _failure_lines(failure: dict[str, Any]) -> list[str]:
    facts = [("at", failure["place"]), ("found", failure["message"])]
    facts += [("pattern", failure.get("pattern"))]
    facts += [("" if i else "map", line) for i, line in enumerate(failure.get("map", []))]
    facts += [("shrunk", failure.get("shrunk")), ("replay", failure.get("replay"))]
    return [f"  {label:<8} {text}" for label, text in facts if text]


@dataclass(frozen=True, repr=False)
class Report:
    """Use it as `assert report.passed, report`. `json` is the whole gate report."""

    json: dict[str, Any]

    @property
    def passed(self) -> bool:
        return bool(self.json["verdict"].startswith("pass"))

    @property
    def failures(self) -> list[dict[str, Any]]:
        """Each has a `place` and a `message`, and most a `replay` file for `load_case`."""
        if "gates" not in self.json:
            return [self.json["failure"]] if self.json["failure"] else []
        return [failure for gate in self.json["gates"] for failure in gate["failures"]]

    @property
    def figures(self) -> dict[str, dict[str, Any]]:
        """By gate, or by part of an audit: `figures["probe"]["sum_bits"]`."""
        return {gate["name"]: gate["figures"] for gate in self.json.get("gates", [])}

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [self.json["summary"]]
        for gate in self.json.get("gates", []):
            head = f"{gate['name']:<11} {gate['outcome']:<5} {gate['cases']:>5} cases"
            lines.append(head if gate["failures"] else f"{head}  {gate['summary']}")
            lines += [f"  note     {note}" for note in gate["notes"]]
            lines += [line for each in gate["failures"] for line in _failure_lines(each)]
        if self.json.get("failure"):
            lines += _failure_lines(self.json["failure"])
        return "\n".join(lines)

    __repr__ = __str__


def gate(
    model: PathLike,
    target: PathLike = "cpu",
    only: Sequence[str] | None = None,
    **options: object,
) -> Report:
    """Runs `plangate gate`. Each option is one of its flags, as in `budget=0.1, fail_fast=True`."""
    return Report(run("gate", model, flags_of({"target": target, "only": only, **options})))
