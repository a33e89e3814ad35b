// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <array>
#include <string_view>

#include "gates/runner/gate.h"

namespace plangate::gates {

struct GraphContext;
using Check = void(const Context&, Result&);
using GraphCheck = void(const GraphContext&, Result&);

// A row of gates/checks/table.cpp. A gate that nothing here calls for runs when it is named.
struct Gate {
  std::string_view name;
  std::string_view proves;
  Check* run = nullptr;  // Null if it is only for graphs.
  GraphCheck* run_on_graph = nullptr;
  bool on_fixture = false;  // For a graph, `run` is given a fixture instead.
  Tested tests = Tested::kTarget;
  bool compares_bits = false;  // A tolerance weakens what it proves.
  bool by_component = false;   // It takes all passes to be alike, so runs on each component alone.

  bool by_default = false;  // For every model.
  bool for_every_graph = false;
  bool (*planned)(const Policy&) = nullptr;   // It applies to just those plans, and runs for them.
  bool (*implied)(const Options&) = nullptr;  // It runs, whichever gates were named.
  std::array<std::string_view, 2> reads_flags;  // They are refused if no gate that runs reads them.
};

// A refusal inside the gate, such as a worker's crash, fails it. A gate that is not for that kind
// of model is skipped.
[[nodiscard]] Result run_gate(const Gate& gate, const Context& context);
// What the gates of every kind of model share. It makes `open`, from which the body takes its
// targets, count their launches.
[[nodiscard]] Result run_witnessed(const Gate& gate, TargetOpener& open,
                                   const std::function<void(Result&)>& body);

}  // namespace plangate::gates
