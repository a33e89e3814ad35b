// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <vector>

#include "engine/base/names.h"

namespace plangate {

// Instruction sets, slowest first within an architecture.
enum class Isa { kScalar, kAvx2, kAvxVnni, kAvx512, kDotprod, kI8mm };
constexpr auto enum_names(Isa /*unused*/) {
  return names("scalar", "avx2", "avxvnni", "avx512", "dotprod", "i8mm");
}

// Those that this processor runs, slowest first. Never empty.
[[nodiscard]] std::vector<Isa> available_isas();
[[nodiscard]] Isa best_isa();
// Refuses one that is not available.
void require_isa(Isa isa);

[[nodiscard]] std::string processor_name();

}  // namespace plangate
