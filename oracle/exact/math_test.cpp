// SPDX-License-Identifier: Apache-2.0
#include "oracle/exact/math.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "oracle/exact/matrix.h"

namespace plangate::oracle {
namespace {

constexpr double kUnit = 0x1p-23;

TEST(OracleMath, PolynomialsAreWithinAFewUnitsOfTheLibrary) {
  for (int step = -8600; step <= 8600; step += 7) {
    const float x = static_cast<float>(step) * 0.01F;
    const double e = std::exp(static_cast<double>(x));
    ASSERT_NEAR(exponential(x) / e, 1, kUnit) << x;
    ASSERT_NEAR(sigmoid(x) / (e / (1 + e)), 1, 2 * kUnit) << x;
    ASSERT_NEAR(softplus(x) / std::log1p(e), 1, 3 * kUnit) << x;
  }
}

TEST(OracleMath, ExtremesHaveTheirDefinedValues) {
  EXPECT_EQ(exponential(-87.5F), 0);
  EXPECT_EQ(exponential(88.5F), INFINITY);
  EXPECT_EQ(silu(200), 200);
  EXPECT_EQ(silu(-200), 0);
  EXPECT_EQ(softplus(200), 200);
  EXPECT_EQ(argmax(Vector{NAN, 2, 1, 2}), 1U);
}

TEST(OracleMath, RopeIsExactToAUnitAtLongPositions) {
  for (std::size_t position = 1; position < 1 << 24; position = position * 3 + 1) {
    const Vector turned = rope(Vector{1, 0}, 2, position, Vector{0.7F}, 1);
    const double angle = static_cast<float>(position) * 0.7F;
    EXPECT_NEAR(turned[0], std::cos(angle), kUnit);
    EXPECT_NEAR(turned[1], std::sin(angle), kUnit);
  }
}

TEST(OracleContract, SpecialRowsQuantiseAsDocumented) {
  EXPECT_EQ(quantize(Vector{0, 0x1p-101F}).scale, 0);
  EXPECT_TRUE(std::isnan(quantize(Vector{1, INFINITY}).scale));
  EXPECT_EQ(quantize(Vector{1, NAN}).codes, (std::vector<std::int16_t>{0, 0}));
}

// The worked example of docs/numerics.md.
TEST(OracleContract, GivesTheDocumentedExample) {
  const Activations x = quantize(Vector{1, -0.25F, 0.75F});
  WeightRow weights{128, {1, -1, 1}, {0.75F}, {0}};
  align(weights);
  EXPECT_EQ(weights.exponent, -1);
  EXPECT_EQ(x.codes, (std::vector<std::int16_t>{127, -32, 95}));
  EXPECT_EQ(x.multipliers.front(), 1023);
  EXPECT_EQ(exact_sum(weights, x), 254LL * 1023 * 12582912);
  EXPECT_EQ(product(weights, x), 0x1.800002p+0F);
}

}  // namespace
}  // namespace plangate::oracle
