// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/kernels/covering.h"

#include <gtest/gtest.h>

#include <array>
#include <set>

#include "gates/checks/kernels/space.h"

namespace plangate::gates {
namespace {

std::vector<Dimension> sample_dimensions() {
  return {{"wide", levels_from(0, 11), Dimension::kRisky},
          {"narrow", levels_from(0, 2), Dimension::kRisky},
          {"flag", levels_from(0, 1), Dimension::kRisky},
          {"usual", levels_from(0, 4)},
          {"values", {{0}, {1, 1, Level::kMasks}}}};
}

TEST(Covering, EveryPairAndRiskyTripleMeetsInACaseThatMasksNothing) {
  for (const std::uint64_t seed : {0, 1, 2}) {
    Rng rng(seed);
    const auto cost = [](const Point& point) {
      return point.most(1) == 2 && point.most(3) == 4 ? std::nullopt : std::optional(1.0);
    };
    const Covering covering("sample", sample_dimensions(), cost, {1, 1}, rng);
    std::set<std::array<std::size_t, 3>> triples;
    std::set<std::array<std::size_t, 4>> pairs;
    for (const Point& point : covering.points()) {
      ASSERT_TRUE(cost(point));
      if (point.most(4) != 0) continue;
      triples.insert({point.most(0), point.most(1), point.most(2)});
      for (std::size_t a = 0; a < 4; ++a) {
        for (std::size_t b = 0; b < a; ++b) pairs.insert({a, point.most(a), b, point.most(b)});
      }
    }
    EXPECT_EQ(triples.size(), 12U * 3 * 2);
    EXPECT_EQ(pairs.size(), 12U * (3 + 2 + 5) + 3 * (2 + 5) + 2 * 5 - 1);
    EXPECT_LT(covering.points().size(), 110U);
  }
}

TEST(Covering, CountsOnlyWhatRanAndSaysWhatItLeftOut) {
  Rng rng(0);
  Covering covering(
      "sample", sample_dimensions(),
      [](const Point& point) { return point.most(0) == 11 && point.most(3) == 4 ? 9.0 : 1.0; },
      {1, 2}, rng);
  EXPECT_EQ(covering.tally(2).covered, 0U);
  EXPECT_EQ(covering.tally(2).too_costly, 1U);
  for (const Point& point : covering.points()) covering.credit(point);
  for (const std::size_t size : {2, 3})
    EXPECT_EQ(covering.tally(size).covered, covering.tally(size).planned);
}

}  // namespace
}  // namespace plangate::gates
