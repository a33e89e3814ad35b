// SPDX-License-Identifier: Apache-2.0
// docs/targets/opencl.md describes it.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/target/target.h"

namespace plangate::opencl {

// `spec` is "opencl" or "opencl:N". With `other_shape`, a processor gets the kernels as they are
// laid out for a GPU, and a GPU those for a processor.
[[nodiscard]] TargetOpener target_for(const std::string& spec, double timeout_seconds,
                                      bool other_shape = false);

// Each device's --target, and what it is. Refuses if there is none.
[[nodiscard]] std::vector<std::pair<std::string, std::string>> list_devices();

}  // namespace plangate::opencl
