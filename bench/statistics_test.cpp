// SPDX-License-Identifier: Apache-2.0
#include "bench/statistics.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <vector>

#include "engine/base/rng.h"

namespace plangate::bench {
namespace {

TEST(Statistics, MedianAndSpread) {
  EXPECT_EQ(median({4, 1, 3, 2}), 2.5);
  EXPECT_DOUBLE_EQ(spread(std::array{1.0, 2.0, 3.0}), 1);
}

TEST(Statistics, QuantilesAreThoseOfPublishedTables) {
  EXPECT_NEAR(student_quantile(0.975, 1), 12.706, 1e-3);
  EXPECT_NEAR(student_quantile(0.975, 4), 2.776, 1e-3);
  EXPECT_NEAR(student_quantile(0.9995, 11), 4.437, 1e-3);
}

TEST(Statistics, TheIntervalCoversAPlantedRatioAtItsRateUnderDrift) {
  Rng rng(0);
  const auto noise = [&] {
    return std::exp(0.2 * (rng.unit() + rng.unit() + rng.unit() + rng.unit() - 2));
  };
  for (const std::size_t rounds : {3, 15}) {
    int covered = 0;
    for (int trial = 0; trial < 2000; ++trial) {
      std::vector<double> ours;
      std::vector<double> theirs;
      while (ours.size() < rounds) {
        const double drift = 1 + rng.unit();
        ours.push_back(1.3 * drift * noise());
        theirs.push_back(drift * noise());
      }
      const Interval ratio = paired_ratio(ours, theirs);
      covered += ratio.low <= 1.3 && 1.3 <= ratio.high ? 1 : 0;
    }
    EXPECT_NEAR(covered, 1900, 40);  // Four standard deviations.
  }
}

TEST(Statistics, TheIntervalOfTwoRunsCoversAPlantedRatioWhateverTheirNoise) {
  Rng rng(0);
  const auto run = [&](std::size_t rounds, double speed, double noise) {
    std::vector<double> samples(rounds);
    for (double& sample : samples)
      sample = speed * std::exp(noise * (rng.unit() + rng.unit() + rng.unit() + rng.unit() - 2));
    return samples;
  };
  int covered = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<double> ours = run(5, 1.3, 0.4);
    const Interval ratio = unpaired_ratio(ours, run(15, 1, 0.1));
    covered += ratio.low <= 1.3 && 1.3 <= ratio.high ? 1 : 0;
  }
  EXPECT_NEAR(covered, 1900, 40);
  // A modelled clock gives the same figure in every round.
  EXPECT_DOUBLE_EQ(unpaired_ratio(run(2, 3, 0), run(2, 2, 0)).low, 1.5);
}

}  // namespace
}  // namespace plangate::bench
