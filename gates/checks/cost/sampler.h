// SPDX-License-Identifier: Apache-2.0
// Times the engine's own submissions, in passes of several shapes that take turns.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/cost/fit.h"
#include "gates/runner/gate.h"

namespace plangate::gates {

struct CostSamples {
  struct Shape {
    std::size_t rows;
    std::size_t depth;
  };

  std::vector<Shape> shapes;  // The first is one row at depth 0.
  std::vector<Ledger> ledgers;
  std::map<Role, bench::Timings> by_role;
  std::map<Role, double> submissions;  // In a pass of the first shape.
  // By round. The first two are of the first shape.
  std::vector<double> waiting_seconds;
  std::vector<double> host_seconds;
  std::vector<double> yardstick;  // Empty unless the target shares the host's cores.
  Basis basis = Basis::kMeasured;
  std::vector<std::string> claims;  // Empty for a built-in target.
};

[[nodiscard]] CostSamples sample_costs(const Context& context);

// A sentence for each way in which the times go against the target's receipts or its basis. Times
// cannot prove a claim false, so each gives the innocent reading too, where there is one.
// `products_per_row` is what a token's matrices multiply.
[[nodiscard]] std::vector<std::string> contradictions(const CostSamples& samples,
                                                      double products_per_row);

// One token, in whole programs.
struct ProgramCosts {
  std::size_t submissions = 0;
  std::vector<double> seconds;  // By round, as is the yardstick.
  std::vector<double> yardstick;
};
// The samples above are always of single steps, which can be timed by role. Nothing if the target
// and the plan have no programs.
[[nodiscard]] std::optional<ProgramCosts> sample_programs(const Context& context,
                                                          const CostSamples& samples);

}  // namespace plangate::gates
