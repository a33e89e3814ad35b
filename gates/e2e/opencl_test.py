# SPDX-License-Identifier: Apache-2.0
"""The OpenCL target, on the first device. PoCL builds slowly, so the tests share a cache."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import Plangate

TINY = "fixture:tiny"
RUN = ["run", TINY, "--ids", "1,2,3", "-n", 8, "--target", "opencl"]

# Stands in for libOpenCL.so.1, and hands every call but a few to the real one.
FAULTY_DRIVER = r"""
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define REAL(name) ((typeof(&name))dlsym(dlopen(LIBRARY, RTLD_NOW), #name))
static int is(const char* fault) { return !strcmp(getenv("FAULT"), fault); }
static int waits;
cl_int clSetEventCallback(cl_event event, cl_int kind,
                          void (*call)(cl_event, cl_int, void*), void* own) {
  if (is("counts")) fputs("a wait\n", stderr);
  if (++waits == 5 && is("hangs")) return CL_SUCCESS;
  if (waits == 5 && is("lost")) return call(event, CL_OUT_OF_RESOURCES, own), CL_SUCCESS;
  return REAL(clSetEventCallback)(event, kind, call, own);
}
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* from,
                      cl_int* status) {
  if (size > 100000 && is("full")) return *status = CL_MEM_OBJECT_ALLOCATION_FAILURE, (cl_mem)0;
  // The probe's first input, as a device that divides wrongly would see it.
  if (size == 12288 && is("inexact")) {
    float* changed = memcpy(malloc(size), from, size);
    changed[1024] *= 1.001f;
    from = changed;
  }
  return REAL(clCreateBuffer)(context, flags, size, from, status);
}
cl_int clGetDeviceInfo(cl_device_id id, cl_device_info what, size_t size, void* to, size_t* used) {
  const cl_int status = REAL(clGetDeviceInfo)(id, what, size, to, used);
  if (what == CL_DEVICE_SINGLE_FP_CONFIG && is("flushes"))
    *(cl_device_fp_config*)to &= ~CL_FP_DENORM;
  return status;
}
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("opencl") / "cache"


@pytest.fixture
def plangate(cache):
    program = Plangate(cache)
    listed = {each["target"]: each for each in program("targets")["targets"]}
    if not listed["opencl"]["available"]:
        pytest.skip(listed["opencl"]["why_not"])
    assert "opencl:0" in listed
    return program


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    found = subprocess.run(
        ["cc", "-print-file-name=libOpenCL.so.1"], capture_output=True, text=True
    )
    # Under another name, so that the stand-in can depend on it.
    real = Path(found.stdout.strip()).read_bytes().replace(b"libOpenCL.so.1", b"libOpenCR.so.1")
    (folder / "libOpenCR.so.1").write_bytes(real)
    flags = ["-shared", "-fPIC", '-DLIBRARY="libOpenCR.so.1"', "-Wl,--no-as-needed", f"-L{folder}"]
    command = ["cc", "-xc", "-", *flags, "-l:libOpenCR.so.1", "-o", folder / "libOpenCL.so.1"]
    subprocess.run(command, input=FAULTY_DRIVER, text=True, check=True)
    return str(folder)


def test_the_default_gates_and_batch_pass(plangate):
    flags = ["--target", "opencl:0", "--budget", 0.25]
    report = plangate(
        "gate", TINY, *flags, "--only", "plan,kernels,forward,invariance,launches,batch"
    )
    assert report["bit_exact"]
    [figures] = [gate["figures"] for gate in report["gates"] if gate["name"] == "launches"]
    assert figures["submissions_per_token"] == 1
    assert figures["program_bytes_in_per_greedy_token"] < 1000
    assert figures["program_bytes_out_per_greedy_token"] == 4


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("tiny-mtp", ["--kv", "int8", "--draft", "mtp"]),
        ("tiny-dense", ["--weights", "i4", "--kv", "f32"]),
        ("tiny-dense", ["--weights", "float"]),
        ("tiny-window", ["--weights", "i8"]),
        ("tiny-rotated", []),
        ("tiny-moe", []),
    ],
)
def test_every_family_has_the_oracle_s_bits(plangate, model, flags):
    only = ["--only", "forward,launches,draft", "--budget", 0.15]
    assert plangate("gate", f"fixture:{model}", "--target", "opencl", *flags, *only)["bit_exact"]


def test_a_damaged_binary_is_built_again(plangate, cache):
    expected = plangate.logits(TINY, [1, 2, 3], "--target", "opencl")
    for binary in (cache / "plangate/opencl").iterdir():
        binary.write_bytes(binary.read_bytes()[:-100])
    np.testing.assert_array_equal(plangate.logits(TINY, [1, 2, 3], "--target", "opencl"), expected)


def test_a_token_waits_once(plangate, driver):
    plangate.env |= {"LD_LIBRARY_PATH": driver, "FAULT": "counts"}

    def waits(tokens):
        command = plangate.command("run", TINY, "--ids", 1, "-n", tokens, "--target", "opencl")
        return subprocess.run(
            command, env=plangate.env, capture_output=True, check=True
        ).stderr.count(b"a wait")

    assert waits(25) - waits(5) == 20


@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ("hangs", "device-timeout", "did not finish"),
        ("lost", "target-failed", "OpenCL error -5"),
        ("full", "out-of-memory", "has no memory"),
        ("flushes", "target-unavailable", "lacks subnormals"),
        ("inexact", "target-unavailable", "cannot follow"),
    ],
)
def test_a_device_that_breaks_down_is_refused_by_name(plangate, driver, fault, name, words):
    plangate(*RUN)
    plangate.env |= {"LD_LIBRARY_PATH": driver, "FAULT": fault}
    refused = plangate(*RUN, "--timeout", 3, status=2)["refused"]
    assert (refused["name"], words in refused["detail"]) == (name, True)


def test_a_device_that_is_absent_is_refused_by_name(plangate, tmp_path):
    assert plangate.refused(*RUN[:-1], "opencl:99") == "target-unavailable"
    assert plangate.refused(*RUN[:-1], "opencl:first") == "usage"
    plangate.env["OCL_ICD_VENDORS"] = str(tmp_path)
    assert plangate.refused(*RUN) == "target-unavailable"
    assert "opencl:0" not in plangate.text("targets")
