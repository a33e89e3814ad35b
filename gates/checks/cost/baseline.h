// SPDX-License-Identifier: Apache-2.0
// What the cost gate saves, to hold a later run to.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "bench/cost/fit.h"
#include "engine/plan/pack.h"
#include "engine/target/target.h"

namespace plangate::gates {

struct CostBaseline {
  Json identity;  // What must be the same for times to compare.
  Json counts;
  std::map<std::string, bench::Level> levels;  // By op, such as "ffn_in in decode".
  std::optional<double> tokens_per_second;     // Only shown: the verdict is on the levels.
};

[[nodiscard]] Json cost_identity(const Pack& pack, const Target& target, std::size_t threads);

void save_baseline(const CostBaseline& baseline, const Path& path);
[[nodiscard]] CostBaseline load_baseline(const Path& path);
// Refuses a baseline of another machine, model, plan or kernel set.
void check_comparable(const CostBaseline& baseline, const Json& identity, const Path& path);

}  // namespace plangate::gates
