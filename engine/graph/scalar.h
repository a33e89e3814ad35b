// SPDX-License-Identifier: Apache-2.0
// Functions of one element that only the host runs. They use no library call whose last bit may
// differ between machines. docs/numerics.md defines them.
#pragma once

#include <array>
#include <span>

#include "engine/graph/graph.h"

namespace plangate::graph {

[[nodiscard]] float logarithm(float x);
[[nodiscard]] float hyperbolic_tangent(float x);
// With C's results at zeros, infinities and NaNs.
[[nodiscard]] float power(float base, float exponent);
[[nodiscard]] float through_f16(float x);
[[nodiscard]] float through_bf16(float x);

__extension__ using WideInteger = __int128;
[[nodiscard]] std::array<float, kTerms> terms_of(WideInteger value);
// One element of an integer op, from the terms of both operands.
[[nodiscard]] float integer_term(Fn fn, const IntegerResult& result,
                                 std::span<const float, 2 * kTerms> operands);

}  // namespace plangate::graph
