#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Mutates the example plug-in's source by rule, gates each mutant, and lists the survivors.

Planted faults share their author's blind spots, and these do not. The exit status is 1 if a mutant
survives that targets/examples/equivalent_mutants.json does not show to be equivalent.
"""

import argparse
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EQUIVALENTS = ROOT / "targets/examples/equivalent_mutants.json"
MUTATED_FILES = ("gemv.c", "steps.c", "steps.h", "target.c", "tensors.h")
COMPILE = (
    *("cc", "-O3", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-fPIC"),
    *('-DTARGET_NAME="mutant"', "-pedantic-errors", "-Werror=return-type"),
)
SANITIZE = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
GATE = (
    *("--only", "kernels,forward,invariance,launches", "--fail-fast"),
    *("--shrink-seconds", "0", "--threads", "1", "--json"),
)

SWAPS = {
    "operator": {
        **{"+": "-", "-": "+", "*": "+", "/": "*", "%": "/", "<<": ">>", ">>": "<<"},
        **{"&": "|", "|": "&", "&&": "||", "||": "&&", "==": "!=", "!=": "==", "!": ""},
        **{"+=": "-=", "*=": "+=", "/=": "*=", "-=": "+="},
    },
    "bound": {"<": "<=", "<=": "<", ">": ">=", ">=": ">"},
}
TOKEN = re.compile(
    r"""(?P<skip>/\*.*?\*/|//[^\n]*|"[^"\n]*"|^\#[^\n]*|[A-Za-z_]\w*|->|\+\+|--)
    |(?P<real>(?:0x[\da-f.]+p[+-]?\d+|\d+\.\d*(?:e-?\d+)?|\d+e-?\d+)F?)
    |(?P<integer>0x[\da-f]+|\d+)
    |(?P<sign><<|>>|&&|\|\||[-+*/<>=!]=|[-+*/%<>&|!])""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
# An assignment or a call, with any `if` or `for` that leads it on its line.
STATEMENT = re.compile(
    r"^ +(?!return|const)"
    r"(?:(?:if|for|while) \(.*\) .*|\(*\*?[\w.>\[\]()* /+-]+ [-+*]?= .*|\w+\(.*);$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Mutant:
    file: str
    kind: str
    start: int
    end: int
    text: str

    def apply(self, source: str) -> str:
        return source[: self.start] + self.text + source[self.end :]

    def name(self, source: str) -> str:
        """The line with its change marked, which stays the same when other lines move."""
        before = source[source.rfind("\n", 0, self.start) + 1 : self.start]
        after = source[self.end : source.find("\n", self.end)]
        change = f"[[{source[self.start : self.end].strip()} => {self.text}]]"
        return f"{self.file}: {(before + change + after).strip()}"


def mutants_of(file: str, source: str) -> Iterator[Mutant]:
    for token in TOKEN.finditer(source):
        word, span = token.group(), token.span()
        if token.lastgroup == "integer":
            for step in (1, -1):
                yield Mutant(file, "constant", *span, f"({int(word, 0) + step})")
        elif token.lastgroup == "real":
            yield Mutant(file, "constant", *span, f"(2 * {word})")
        elif token.lastgroup == "sign":
            for kind, swaps in SWAPS.items():
                if word in swaps:
                    yield Mutant(file, kind, *span, swaps[word])
    for statement in STATEMENT.finditer(source):
        yield Mutant(file, "statement", *statement.span(), ";")


class Bench:
    """The plug-in's project, compiled once, and the program that gates its mutants."""

    def __init__(self, program: Path, scratch: Path) -> None:
        self.program = program
        self.project = scratch / "project"
        self.environment = {**os.environ, "XDG_CACHE_HOME": str(scratch / "cache")}
        command = [str(program), "new-target", str(self.project), "--all-ops"]
        subprocess.run(command, check=True, capture_output=True)
        self.sources = {file: (self.project / file).read_text() for file in MUTATED_FILES}
        self.units = sorted(path.name for path in self.project.glob("*.c"))
        if not self.build(self.project, self.units):
            sys.exit("the plug-in does not compile")

    def build(self, folder: Path, units: list[str], flags: tuple[str, ...] = ()) -> bool:
        objects = [unit.replace(".c", ".o") for unit in self.units]
        commands = (
            [*COMPILE, *flags, "-c", *units],
            ["cc", *flags, "-shared", *objects, "-lm", "-o", "plugin.so"],
        )
        return all(
            subprocess.run(command, cwd=folder, check=False, capture_output=True).returncode == 0
            for command in commands
        )

    def gate(self, folder: Path, sanitized: bool = False) -> str | None:
        """What caught the plug-in in that folder, if anything did."""
        target = str(folder / "plugin.so")
        if sanitized:
            runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True)
            worker = str(self.program.with_name("plangate-worker"))
            target = "exec:" + shlex.join(["env", f"LD_PRELOAD={runtime.strip()}", worker, target])
        command = [str(self.program), "gate", "fixture:tiny", "--target", target]
        done = subprocess.run(
            [*command, *GATE], env=self.environment, check=False, capture_output=True
        )
        if done.returncode == 0:
            return None
        report = json.loads(done.stdout)
        if "refused" in report:
            return f"refused as {report['refused']['name']}"
        gate = next(gate for gate in report["gates"] if gate["outcome"] != "pass")
        return ", ".join([gate["name"], *(f.get("refusal", "bits") for f in gate["failures"][:1])])

    def compile_mutant(self, number: int, mutant: Mutant) -> Path | None:
        folder = self.project.with_name(str(number))
        shutil.copytree(self.project, folder)
        (folder / mutant.file).write_text(mutant.apply(self.sources[mutant.file]))
        units = [mutant.file] if mutant.file in self.units else self.units
        return folder if self.build(folder, units) else None

    def has_the_same_code(self, folder: Path) -> bool:
        return (folder / "plugin.so").read_bytes() == (self.project / "plugin.so").read_bytes()


def sample(bench: Bench, seed: int, only: str) -> list[Mutant]:
    mutants = [
        mutant
        for file, source in bench.sources.items()
        for mutant in mutants_of(file, source)
        if only in mutant.name(source)
    ]
    random.Random(seed).shuffle(mutants)
    return mutants


def judge(bench: Bench, folder: Path, name: str, equivalents: dict[str, str]) -> tuple[str, str]:
    if bench.has_the_same_code(folder):
        return "equivalent", "it compiles to the same code"
    if name in equivalents:
        return "equivalent", equivalents[name]
    if caught := bench.gate(folder):
        return "caught", caught
    # A stray access within the plug-in's own memory need not change any result.
    if bench.build(folder, bench.units, SANITIZE) and (
        caught := bench.gate(folder, sanitized=True)
    ):
        return "caught with sanitizers", caught
    return "SURVIVED", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/plangate")
    parser.add_argument("--count", type=int, default=410, help="mutants that compile")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="only mutants whose name has this text")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    equivalents = {
        name: reason
        for reason, names in json.loads(EQUIVALENTS.read_text()).items()
        for name in names
    }
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        bench = Bench(options.program.resolve(), Path(scratch))
        if failed := bench.gate(bench.project):
            sys.exit(f"the plug-in fails with no mutant in it: {failed}")
        verdicts: list[tuple[str, Future[tuple[str, str]]]] = []
        for number, mutant in enumerate(sample(bench, options.seed, options.only)):
            if len(verdicts) < options.count and (folder := bench.compile_mutant(number, mutant)):
                name = mutant.name(bench.sources[mutant.file])
                verdicts.append((name, pool.submit(judge, bench, folder, name, equivalents)))
        counts: Counter[str] = Counter()
        for name, verdict in verdicts:
            outcome, why = verdict.result()
            counts[outcome] += 1
            print(f"{outcome}\t{name}\t{why}", flush=True)
    print(
        f"{counts.total()} mutants:", ", ".join(f"{n} {word}" for word, n in counts.most_common())
    )
    return 0 if verdicts and "SURVIVED" not in counts else 1


if __name__ == "__main__":
    sys.exit(main())
