// SPDX-License-Identifier: Apache-2.0
// What ran, and where. A slow route gives the right bits, so only counts can show it.
#pragma once

#include <cstddef>
#include <map>
#include <tuple>
#include <utility>

#include "engine/include/plangate/plangate_target.h"
#include "engine/program/program.h"

namespace plangate {

struct LedgerKey {
  Component component;
  Role role;
  OpKind op;
  Executor executor;  // kHost or kTarget

  auto operator<=>(const LedgerKey&) const = default;
};

struct LedgerCounts {
  std::size_t launches = 0;
  std::size_t rows = 0;
  std::size_t weight_bytes = 0;
  std::size_t kernel_rows = 0;  // Rows computed, padding included, as the target reports them.

  LedgerCounts& operator+=(const LedgerCounts& more) {
    launches += more.launches;
    rows += more.rows;
    weight_bytes += more.weight_bytes;
    kernel_rows += more.kernel_rows;
    return *this;
  }
};

struct Ledger {
  std::size_t submissions = 0;  // To the target.
  std::map<LedgerKey, LedgerCounts> entries;
  std::map<std::tuple<Role, OpKind, Executor>, std::size_t>
      other_rows;  // Of the ops that are not launches.

  // Counts one run of the instruction, in a pass of that component. A receipt of zeros is an
  // ordinary one.
  void add(const Plan& plan, const Instruction& instruction, Component pass, std::size_t rows,
           pg_receipt receipt);
};

// The label of a launch. A group's, or the head's, goes by its own rows, which may be far fewer
// than the pass's.
[[nodiscard]] inline Component label_of(const Plan& plan, Component pass,
                                        const Instruction& instruction, std::size_t rows) {
  return instruction.group || instruction.predicts ? plan.component_for(rows) : pass;
}

// Seconds by role and op.
using Profile = std::map<std::pair<Role, OpKind>, double>;

}  // namespace plangate
