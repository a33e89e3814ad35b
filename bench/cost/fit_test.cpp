// SPDX-License-Identifier: Apache-2.0
// The statistics on a simulated clock, over many seeds.
#include "bench/cost/fit.h"

#include <gtest/gtest.h>

#include <cmath>
#include <iostream>
#include <numbers>
#include <set>
#include <vector>

#include "engine/base/rng.h"

namespace plangate::bench {
namespace {

constexpr double kFixed = 3.65e-3;
constexpr double kPerRow = 0.285e-3;
constexpr std::size_t kOps = 12;  // Six roles, in decode and in prefill.
constexpr std::size_t kSeeds = 300;
constexpr std::size_t kShapesInRound = 10;

// Each reading is off by `noise`. Under that, the machine's speed wanders by a third as much over a
// few rounds, and with `moves`, differs as much again from one run to the next.
class Clock {
 public:
  Clock(Rng& rng, double noise, bool moves) : rng_(rng), noise_(noise) {
    const double start = moves ? factor(noise / 3) : 1;
    double wander = normal();
    for (std::size_t round = 0; round < kCostRounds; ++round) {
      wander = 0.7 * wander + std::sqrt(1 - 0.7 * 0.7) * normal();
      speeds_.push_back(start * std::exp(noise / 3 * wander - noise * noise / 18));
    }
  }

  Timings time(std::initializer_list<double> rows, double slowdown = 1) {
    Timings timings;
    for (const double speed : speeds_) {
      std::vector<Timing>& round = timings.emplace_back();
      for (const double count : rows)
        round.push_back({count, slowdown * (kFixed + count * kPerRow) * speed * factor(noise_)});
    }
    return timings;
  }

  // It is read beside every pass of a round.
  std::vector<double> yardstick() {
    std::vector<double> times = speeds_;
    for (double& time : times) time *= factor(noise_ / std::sqrt(kShapesInRound));
    return times;
  }

 private:
  double normal() {
    return std::sqrt(-2 * std::log(1 - rng_.unit())) * std::cos(2 * std::numbers::pi * rng_.unit());
  }
  // Its mean is 1.
  double factor(double sigma) { return std::exp(sigma * normal() - sigma * sigma / 2); }

  Rng& rng_;
  double noise_;
  std::vector<double> speeds_;
};

struct Rates {
  double failed = 0;
  double passed = 0;
};

// One op, of the kind with the fewest samples, is slowed.
Rates rates_of(double noise, double slowdown, bool with_yardstick) {
  Rates rates;
  for (std::size_t seed = 0; seed < kSeeds; ++seed) {
    Rng rng(seed, 7);
    Clock before(rng, noise, with_yardstick);
    Clock after(rng, noise, with_yardstick);
    const std::vector<double> then = with_yardstick ? before.yardstick() : std::vector<double>();
    const std::vector<double> now = with_yardstick ? after.yardstick() : std::vector<double>();
    std::set<Trend> trends;
    for (std::size_t op = 0; op < kOps; ++op) {
      const auto time = [&](Clock& clock, double factor) {
        return op % 2 == 0 ? clock.time({32, 128, 32, 128}, factor)
                           : clock.time({1, 4, 16, 1, 4, 16}, factor);
      };
      const Level baseline = level_of(time(before, 1), then);
      trends.insert(
          compare_levels(baseline, level_of(time(after, op == 0 ? slowdown : 1), now), 0.02, kOps)
              .trend);
    }
    rates.failed += trends.contains(Trend::kSlower) ? 1.0 / kSeeds : 0;
    rates.passed += trends == std::set{Trend::kWithin} ? 1.0 / kSeeds : 0;
  }
  std::cout << "noise " << noise << ", slowdown " << slowdown << ": failed " << rates.failed
            << ", passed " << rates.passed << '\n';
  return rates;
}

TEST(CostFit, IntervalsCoverThePlantedCostsAtTheirStatedRate) {
  constexpr std::size_t kRuns = 2000;
  double fixed = 0;
  double per_row = 0;
  for (std::size_t seed = 0; seed < kRuns; ++seed) {
    Rng rng(seed);
    const CostFit fit =
        fit_cost(Clock(rng, 0.3, false).time({1, 4, 16, 32, 128, 1, 4, 16, 32, 128}));
    fixed += fit.fixed.low <= kFixed && kFixed <= fit.fixed.high ? 1.0 / kRuns : 0;
    per_row += fit.per_row.low <= kPerRow && kPerRow <= fit.per_row.high ? 1.0 / kRuns : 0;
  }
  std::cout << "covered: fixed " << fixed << ", per row " << per_row << '\n';
  // Three standard errors of a rate of 95% in this many runs.
  EXPECT_NEAR(fixed, 0.95, 0.015);
  EXPECT_NEAR(per_row, 0.95, 0.015);
}

TEST(CostFit, AnUnchangedBuildRarelyFailsInHeavyNoise) {
  EXPECT_LT(rates_of(0.3, 1, true).failed, 0.01);
  EXPECT_LT(rates_of(0.3, 1, false).failed, 0.01);
}

TEST(CostFit, ARegressionOfAFifthFailsInHeavyNoise) {
  EXPECT_GT(rates_of(0.3, 1.2, true).failed, 0.95);
}

TEST(CostFit, AnUnchangedBuildPassesInLightNoise) {
  EXPECT_GT(rates_of(0.01, 1, true).passed, 0.95);
}

TEST(CostFit, NoiseThatCannotDecideSaysHowManyRoundsWould) {
  const Level noisy{0, 4e-4, 12, 100};
  const Comparison first = compare_levels(noisy, noisy, 0.02, 1);
  ASSERT_EQ(first.trend, Trend::kUndecided);
  const Level longer{0, noisy.variance * 100 / static_cast<double>(first.rounds_needed), 12,
                     first.rounds_needed};
  EXPECT_EQ(compare_levels(longer, longer, 0.02, 1).trend, Trend::kWithin);
}

}  // namespace
}  // namespace plangate::bench
