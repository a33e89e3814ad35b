// SPDX-License-Identifier: Apache-2.0
// What launches cost, from interleaved samples. Rounds are pooled in consecutive batches, and every
// interval comes from the spread between batches, so it takes in drift as well as noise.
#pragma once

#include <span>
#include <vector>

#include "bench/statistics.h"

namespace plangate::bench {

// With this many, a regression of 20% shows through noise of 30%.
inline constexpr std::size_t kCostRounds = 120;

// One op's time in one pass.
struct Timing {
  double rows;     // That the kernels computed, for each submission.
  double seconds;  // For each submission.
};

// By round, then by the pass's shape. Requires at least two rounds, of the same shapes.
using Timings = std::vector<std::vector<Timing>>;

struct CostFit {
  Interval fixed;
  Interval per_row;
};

// time = fixed + rows * per_row, with 95% intervals. If rows never vary, it is all fixed.
[[nodiscard]] CostFit fit_cost(const Timings& timings);

// The logarithm of a time, over batches.
struct Level {
  double mean = 0;
  double variance = 0;  // Of that mean.
  std::size_t batches = 0;
  std::size_t rounds = 0;
};

// `yardstick` has a time for each round, of work that never changes, or is empty. Dividing by it
// takes out what the whole machine gained or lost between two runs.
[[nodiscard]] Level level_of(const Timings& timings, std::span<const double> yardstick);

enum class Trend { kWithin, kSlower, kUndecided };

struct Comparison {
  Trend trend;
  Interval ratio;
  std::size_t rounds_needed;  // In each of the two runs, if it is undecided.
};

// `threshold` is a share, such as 0.02. The interval is wide enough that, of `comparisons`
// unchanged ops, the chance that any is called slower is under 1%.
[[nodiscard]] Comparison compare_levels(const Level& baseline, const Level& now, double threshold,
                                        std::size_t comparisons);

}  // namespace plangate::bench
