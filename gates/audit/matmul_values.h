// SPDX-License-Identifier: Apache-2.0
// The operands of a matrix product's cases.
#pragma once

#include <cstddef>

#include "gates/audit/question.h"

namespace plangate::gates::audit {

struct Sizes {
  [[nodiscard]] double products() const { return static_cast<double>((m + 8) * n * k); }

  std::size_t m;
  std::size_t n;
  std::size_t k;  // For blocks, a whole number of them.
};

// All of these are whole numbers times powers of two, few enough for the declared sums.
enum class Terms { kDense, kExtreme, kOneHot, kWithZeros, kTiny, kHuge };
inline constexpr std::size_t kKindsOfTerms = 6;

[[nodiscard]] Question zero_product(const Spec& spec, const Sizes& sizes);
[[nodiscard]] Question exact_product(const Spec& spec, const Sizes& sizes, Terms terms, Rng& rng);

enum class Draws { kUniform, kPositive, kNormal, kWithOutliers };
[[nodiscard]] Question random_product(const Spec& spec, const Sizes& sizes, Draws draws, Rng& rng);

// The weights that a row's length must be a multiple of.
[[nodiscard]] std::size_t step_of(const Spec& spec);

}  // namespace plangate::gates::audit
