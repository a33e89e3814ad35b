// SPDX-License-Identifier: Apache-2.0
// What ran, and where. A slow route gives the right bits, so only counts can show it.
#pragma once

#include <cstddef>
#include <map>
#include <utility>

#include "engine/plan/plan.h"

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
};

// Seconds by role and op.
using Profile = std::map<std::pair<Role, OpKind>, double>;

}  // namespace plangate
