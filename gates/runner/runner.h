// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gates/runner/gate.h"

namespace plangate::gates {

struct Gate {
  std::string_view name;
  std::string_view proves;
  void (*run)(const Context&, Result&);
  Tested tests = Tested::kTarget;
  bool by_default = true;
  bool by_component = false;  // It takes all passes to be alike, so runs on each component alone.
};

// In the order that they run.
[[nodiscard]] std::span<const Gate> all_gates();
// The default ones if no name is given. Refuses an unknown name.
[[nodiscard]] std::vector<Gate> select_gates(const std::vector<std::string>& chosen);

// A refusal inside the gate, such as a worker's crash, fails it.
[[nodiscard]] Result run_gate(const Gate& gate, const Context& context);
[[nodiscard]] Result run_timed(std::string_view name, const std::function<void(Result&)>& body);

}  // namespace plangate::gates
