# SPDX-License-Identifier: Apache-2.0
"""Audits the ggml in PLANGATE_GGML. ci/ggml runs these."""

import os
import subprocess
from pathlib import Path

import pytest

FOLDER = os.environ.get("PLANGATE_GGML")
pytestmark = pytest.mark.skipif(not FOLDER, reason="PLANGATE_GGML names no installed ggml")

# Stands in front of the library's call, and zeroes one term of a long row.
DROPS_A_TERM = """
#include <dlfcn.h>
#include <string.h>
#include <ggml-backend.h>
enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph* graph) {
  const struct ggml_tensor* x = ggml_graph_node(graph, 0)->src[1];
  float spare, *term = x->ne[0] == 17408 ? (float*)x->data + 9001 : &spare;
  const float kept = *term;
  *term = 0;
  const enum ggml_status status =
      ((typeof(&ggml_backend_graph_compute))dlsym(RTLD_NEXT, __func__))(backend, graph);
  *term = kept;
  return status;
}
"""


def test_its_cpu_back_end_passes(plangate):
    report = plangate("audit", f"ggml:{FOLDER}", "--backend", "CPU", "--budget", 0.3)
    assert (report["verdict"], report["bit_exact"]) == ("pass", False)
    assert len({each["audit"]["op"] for each in report["subjects"]}) == 5


def test_a_dropped_term_is_named_and_replays(plangate, tmp_path):
    shim = tmp_path / "shim.so"
    command = ["cc", "-shared", "-fPIC", f"-I{Path(FOLDER) / 'include'}", "-xc", "-", "-o", shim]
    subprocess.run(command, input=DROPS_A_TERM, text=True, check=True)
    plangate.env["LD_PRELOAD"] = str(shim)
    flags = ["--backend", "CPU", "--ops", "matmul", "--types", "f16"]
    report = plangate("audit", f"ggml:{FOLDER}", *flags, status=1)
    [failure] = [each for gate in report["gates"] for each in gate["failures"]]
    assert "term 9001 of 17408 is missing" in failure["shrunk"]
    plangate("replay", failure["replay"], "--target", f"ggml:{FOLDER}", status=1)
    del plangate.env["LD_PRELOAD"]
    plangate("replay", failure["replay"], "--target", f"ggml:{FOLDER}")


def test_an_unknown_back_end_is_refused(plangate):
    assert (
        plangate.refused("audit", f"ggml:{FOLDER}", "--backend", "Abacus") == "target-unavailable"
    )
