// SPDX-License-Identifier: Apache-2.0
// Replay cases: launches in one safetensors file. docs/replay.md describes it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/files.h"
#include "gates/launch/launch.h"

namespace plangate::gates {

struct Case {
  std::vector<Launch> launches;
  std::size_t repeat = 1;  // For a fault that shows only now and then.
  std::optional<int> tolerance_bits;
  std::string note;
};

// Requires expected results that are not sampled.
void save_case(const Case& saved, const Path& path);
// Gives the file's own expected results.
[[nodiscard]] Case load_case(const Path& path);

}  // namespace plangate::gates
