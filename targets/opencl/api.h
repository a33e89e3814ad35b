// SPDX-License-Identifier: Apache-2.0
// OpenCL's library, loaded at run time so that plangate starts where it is absent.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string_view>

namespace plangate::opencl {

// clang-format off
#define PLANGATE_OPENCL_CALLS(X) \
  X(BuildProgram) X(CreateBuffer) X(CreateCommandQueue) X(CreateContext) X(CreateKernel) \
  X(CreateProgramWithBinary) X(CreateProgramWithSource) X(EnqueueCopyBuffer) \
  X(EnqueueMarkerWithWaitList) X(EnqueueNDRangeKernel) X(EnqueueReadBuffer) X(EnqueueWriteBuffer) \
  X(Flush) X(GetDeviceIDs) X(GetDeviceInfo) X(GetPlatformIDs) X(GetProgramBuildInfo) \
  X(GetProgramInfo) X(ReleaseCommandQueue) X(ReleaseEvent) X(ReleaseKernel) X(ReleaseMemObject) \
  X(ReleaseProgram) X(SetEventCallback) X(SetKernelArg)
// clang-format on

struct Api {
#define PLANGATE_DECLARE(name) decltype(&::cl##name) cl##name;
  PLANGATE_OPENCL_CALLS(PLANGATE_DECLARE)
#undef PLANGATE_DECLARE
};

inline constexpr const char* kInstallOpenCl =
    "install your device's OpenCL driver, or pocl-opencl-icd to run on the processor";

// Refuses if there is no library.
[[nodiscard]] const Api& api();
// Refuses any status but success.
void check(cl_int status, std::string_view doing);

}  // namespace plangate::opencl
