// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/scalar.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace plangate::graph {
namespace {

constexpr int kSeriesTerms = 14;  // Both series are then within a few roundings of a double.

// Requires a positive and finite x.
double series_log(double x) {
  int exponent = 0;
  double fraction = std::frexp(x, &exponent);
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --exponent;
  }
  const double s = (fraction - 1) / (fraction + 1);
  double sum = 0;
  for (int k = kSeriesTerms - 1; k >= 0; --k) sum = sum * (s * s) + 1.0 / (2 * k + 1);
  return 2 * s * sum + exponent * std::numbers::ln2;
}

// Requires a number. Beyond the clamp, float32 has only zero and infinity.
double series_exp(double x) {
  const double near = std::clamp(x, -200.0, 200.0);
  const double exponent = std::nearbyint(near / std::numbers::ln2);
  const double rest = near - exponent * std::numbers::ln2;
  double sum = 1;
  for (int k = kSeriesTerms; k > 0; --k) sum = 1 + sum * rest / k;
  return std::ldexp(sum, static_cast<int>(exponent));
}

// A float that no integer type can hold counts as zero.
WideInteger sum_of_terms(std::span<const float> terms) {
  WideInteger sum = 0;
  for (const float term : terms)
    sum += std::abs(term) <= 0x1p64F ? static_cast<WideInteger>(term) : 0;
  return sum;
}

// Modulo 2^64. A negative exponent gives the truncated reciprocal.
std::uint64_t integer_power(WideInteger base, WideInteger exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto rest = static_cast<std::uint64_t>(exponent); rest != 0; rest /= 2, square *= square)
    result *= rest % 2 == 1 ? square : 1;
  return result;
}

WideInteger unwrapped(Fn fn, WideInteger a, WideInteger b) {
  switch (fn) {
    case Fn::kAdd:
      return a + b;
    case Fn::kSub:
      return a - b;
    case Fn::kMul:
      return std::uint64_t{static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b)};
    case Fn::kDiv:
      return b == 0 ? 0 : a / b;
    case Fn::kMod:
      return b == 0 ? 0 : a % b;
    case Fn::kPow:
      return integer_power(a, b);
    case Fn::kMax:
      return std::max(a, b);
    case Fn::kMin:
      return std::min(a, b);
    case Fn::kEqual:
      return a == b ? 1 : 0;
    case Fn::kLess:
      return a < b ? 1 : 0;
    default:
      return a <= b ? 1 : 0;
  }
}

}  // namespace

float logarithm(float x) {
  if (x == 0) return -std::numeric_limits<float>::infinity();
  if (x < 0) return std::numeric_limits<float>::quiet_NaN();
  return std::isfinite(x) ? static_cast<float>(series_log(x)) : x;
}

float hyperbolic_tangent(float x) {
  if (!(std::abs(x) > 0x1p-13F)) return x;
  const double small = series_exp(-2.0 * std::abs(x));
  return std::copysign(static_cast<float>((1 - small) / (1 + small)), x);
}

float power(float base, float exponent) {
  const bool is_special = base == 0 || !std::isfinite(base) || !std::isfinite(exponent);
  if (is_special) return std::pow(base, exponent);  // C fixes each of these exactly.
  if (base < 0 && exponent != std::trunc(exponent)) return std::numeric_limits<float>::quiet_NaN();
  const auto size = static_cast<float>(series_exp(exponent * series_log(std::abs(base))));
  return base < 0 && std::fmod(exponent, 2.0F) != 0 ? -size : size;
}

float through_f16(float x) { return std::isnan(x) ? x : from_f16(to_f16(x)); }
float through_bf16(float x) { return std::isnan(x) ? x : from_bf16(to_bf16(x)); }

std::array<float, kTerms> terms_of(WideInteger value) {
  std::array<float, kTerms> terms{};
  for (float& term : terms) {
    term = static_cast<float>(value);
    value -= static_cast<WideInteger>(term);
  }
  return terms;
}

float integer_term(Fn fn, const IntegerResult& result,
                   std::span<const float, 2 * kTerms> operands) {
  WideInteger value =
      unwrapped(fn, sum_of_terms(operands.first<kTerms>()), sum_of_terms(operands.last<kTerms>()));
  if (fn < Fn::kMax) {
    const WideInteger count = WideInteger{1} << result.bits;
    value &= count - 1;
    if (result.is_signed && value >= count / 2) value -= count;
  }
  return terms_of(value).at(result.term);
}

}  // namespace plangate::graph
