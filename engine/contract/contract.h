// SPDX-License-Identifier: Apache-2.0
// The constants of docs/numerics.md: all that the engine and the exact oracle share of the math.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plangate::contract {

inline constexpr std::uint32_t kVersion = 1;

inline constexpr std::size_t kActivationGroup = 128;
inline constexpr int kMaxCode = 127;
// One under 2^10, so that dot * multiplier fits 32 bits even when every code is -128.
inline constexpr int kMaxMultiplier = 1023;
// A row whose largest magnitude is below this counts as zero.
inline constexpr float kMinActivation = 0x1p-100F;

// 256 * 127 + 127: the most that two int8 planes hold.
inline constexpr int kMaxWideCode = 32639;
inline constexpr float kMinStaticScale = 0x1p-100F;
inline constexpr float kMaxStaticScale = 0x1p+100F;

inline constexpr int kScaleBits = 23;
inline constexpr int kMinRowExponent = -100;
inline constexpr std::size_t kMaxInt8Inputs = 32768;
inline constexpr std::size_t kMaxInputs = 262144;

inline constexpr std::size_t kSumLanes = 16;
inline constexpr std::size_t kAttentionBlock = 256;
inline constexpr float kGdnNormEpsilon = 1e-6F;

inline constexpr float kExpMin = -87.0F;
inline constexpr float kExpMax = 88.0F;
inline constexpr float kLog2E = 0x1.715476p+0F;
inline constexpr float kRoundingBias = 0x1.8p+23F;
inline constexpr float kLn2High = 0x1.63p-1F;
inline constexpr float kLn2Low = -0x1.bd0106p-13F;

// Polynomials, highest power first. Plain arrays: vector kernels may not instantiate templates.
inline constexpr float kExpTerms[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                      1.0F / 6,    1.0F / 2,   1.0F,       1.0F};
inline constexpr float kLogTerms[] = {2.0F / 15, 2.0F / 13, 2.0F / 11, 2.0F / 9,
                                      2.0F / 7,  2.0F / 5,  2.0F / 3,  2.0F};

// Abramowitz and Stegun, 7.1.26.
inline constexpr float kErfStep = 0.3275911F;
inline constexpr float kErfTerms[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                      0.254829592F};
inline constexpr float kRootHalf = 0.70710678F;

// sqrt(8 / pi), and 0.044715 times that.
inline constexpr float kGeluLinear = 1.59576912F;
inline constexpr float kGeluCubic = 0.0713548163F;

inline constexpr double kTwoOverPi = 0x1.45f306dc9c883p-1;
inline constexpr double kHalfPi = 0x1.921fb54442d18p+0;
inline constexpr double kSinTerms[] = {-1.0 / 39916800, 1.0 / 362880, -1.0 / 5040,
                                       1.0 / 120,       -1.0 / 6,     1.0};
inline constexpr double kCosTerms[] = {-1.0 / 3628800, 1.0 / 40320, -1.0 / 720,
                                       1.0 / 24,       -1.0 / 2,    1.0};

}  // namespace plangate::contract
