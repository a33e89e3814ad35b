# SPDX-License-Identifier: Apache-2.0
"""MLIA's figures for a TOSA file on an Ethos-U. It takes them from the Vela compiler."""

import json
import re
import subprocess
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from protocol import RefusedError


def check_name(npu: str) -> None:
    profiles = files("mlia.resources") / "target_profiles"
    known = sorted(each.name.removesuffix(".toml") for each in profiles.iterdir())
    if npu not in known:
        raise RefusedError(
            "missing", f"MLIA has no profile {npu}", f"use one of {', '.join(known)}"
        )


def figures(model: Path, npu: str) -> dict[str, Any]:
    command: list[Any] = ["mlia", "check", model, "--target-profile", npu, "--backend", "vela"]
    command += ["--performance", "--compatibility", "--json", "--noninteractive"]
    done = subprocess.run([*command, "--output-dir", model.parent], capture_output=True, text=True)
    if done.returncode != 0:
        cause = re.search(r"^\w*Error: (.*)", done.stderr, re.MULTILINE)
        return {"reason": f"MLIA failed: {cause[1].strip() if cause else done.stderr[-200:]}"}
    results = {each["kind"]: each for each in json.loads(done.stdout)["results"]}
    metrics = {each["name"]: each.get("value") for each in results["performance"]["metrics"]}
    operators = results["compatibility"]["entities"]
    left = [each["attributes"]["op_type"] for each in operators if each["placement"] != "NPU"]
    return {
        "per_second": metrics["inferences_per_second"],
        "unit": "runs",
        "cycles": metrics["total_cycles"],
        "sram_bytes": int(metrics["sram_memory_used"]),
        "dram_bytes": int(metrics["dram_memory_used"]),
        "npu_operators": len(operators) - len(left),
        "unsupported": left,
        "tools": f"MLIA {version('mlia')}, Vela {version('ethos-u-vela')}",
        "remark": f"{metrics['total_cycles']:,} cycles, {metrics['sram_memory_used']:,.0f} bytes "
        f"of SRAM, and {len(left)} operators on the CPU",
    }
