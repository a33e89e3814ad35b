// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>
#include <string>
#include <vector>

#include "gates/runner/runner.h"

namespace plangate::gates {

// In the order that they run.
[[nodiscard]] std::span<const Gate> all_gates();
// The default ones if no name is given. Refuses an unknown name.
[[nodiscard]] std::vector<Gate> select_gates(const std::vector<std::string>& chosen);

}  // namespace plangate::gates
