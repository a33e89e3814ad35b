// SPDX-License-Identifier: Apache-2.0
// A pass's time on a device that is not here. Every figure in it is modelled.
#pragma once

#include <string>
#include <vector>

#include "engine/plan/plan.h"

namespace plangate {

struct Estimate {
  // All the calls of one op in one role.
  struct Line {
    Role role;
    OpKind op;
    Executor executor = Executor::kTarget;
    double calls = 0;
    double bytes = 0;
    double seconds = 0;
    double packets = 0;
    double tile_packets = 0;  // Those of the inner loop.
    double tiles = 0;
  };

  // The line for that op, which is added if it is new.
  Line& line(Role role, OpKind op);
  [[nodiscard]] double seconds() const;
  [[nodiscard]] double bytes() const;

  std::string device;
  std::vector<Line> lines;
  double submissions = 0;
  double seconds_per_submission = 0;
  std::vector<std::string> advice;
};

// One matrix times some rows, in a submission of its own, as a graph has them.
struct Product {
  Layout layout;
  std::size_t rows;
  std::size_t planes;
};

// A launch of a pass, as often as it runs on average.
struct PlannedLaunch {
  const Fusion* launch;
  double share;  // Under 1 for a routed expert, which is taken to get every row if it gets any.
};

// The layers' gemv launches, and a quantised head's. Adds their submissions to the estimate.
[[nodiscard]] std::vector<PlannedLaunch> products_of(const Plan& plan, std::size_t rows,
                                                     Estimate& estimate);

}  // namespace plangate
