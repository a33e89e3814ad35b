// SPDX-License-Identifier: Apache-2.0
#include "targets/opencl/api.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "engine/base/refusal.h"

namespace plangate::opencl {
namespace {

Api load_api() {
  void* library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto find = [&](const char* name) {
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    if (function == nullptr)
      refuse(Reason::kTargetUnavailable,
             fmt::format("there is no OpenCL 1.2 library: {}", dlerror()), kInstallOpenCl);
    return function;
  };
#define PLANGATE_FIND(name) reinterpret_cast<decltype(&::cl##name)>(find("cl" #name)),
  return {PLANGATE_OPENCL_CALLS(PLANGATE_FIND)};
#undef PLANGATE_FIND
}

}  // namespace

const Api& api() {
  static const Api loaded = load_api();
  return loaded;
}

void check(cl_int status, std::string_view doing) {
  if (status == CL_SUCCESS) return;
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
      status == CL_INVALID_BUFFER_SIZE)
    refuse(Reason::kOutOfMemory,
           fmt::format("target opencl has no memory for {} (OpenCL error {})", doing, status),
           "use smaller --weights, a shorter sequence or fewer --max-rows");
  refuse(Reason::kTargetFailed,
         fmt::format("target opencl failed in {}, with OpenCL error {}", doing, status),
         "see the driver's log; a device that was lost must be opened again");
}

}  // namespace plangate::opencl
