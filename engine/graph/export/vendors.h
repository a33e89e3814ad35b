// SPDX-License-Identifier: Apache-2.0
// Vendors' runtimes and compilers, which run in a Python of the user's.
#pragma once

#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace plangate::graph {

enum class Runtime { kOnnxRuntime, kOpenVino, kXnnpack, kTosa, kQnn };
constexpr auto enum_names(Runtime /*unused*/) {
  return names("onnxruntime", "openvino", "xnnpack", "tosa", "qnn");
}

// Refuses, all at once, the ops of an optimised graph that the runtime's export cannot have.
void require_operators(const Component& component, Runtime runtime);

// Runs the vendors' tool that lies beside this program, in PLANGATE_PYTHON or else python3, and
// gives its result. Refuses a missing package, a failure, a crash, or `timeout` seconds of silence,
// naming the work in hand.
Json run_vendor_tool(const std::vector<std::string>& arguments, double timeout = 600);

}  // namespace plangate::graph
