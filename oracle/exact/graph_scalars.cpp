// SPDX-License-Identifier: Apache-2.0
#include "oracle/exact/graph_scalars.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace plangate::oracle {
namespace {

__extension__ using Whole = __int128;
__extension__ using Natural = unsigned __int128;

double log64(double x) {
  const int e = std::ilogb(x) + (std::scalbn(x, -std::ilogb(x)) < std::numbers::sqrt2 ? 0 : 1);
  const double m = std::scalbn(x, -e);
  const double s = (m - 1) / (m + 1);
  double p = 0;
  for (int odd = 27; odd > 0; odd -= 2) p = p * (s * s) + 1.0 / odd;
  return 2 * s * p + e * std::numbers::ln2;
}

double exp64(double given) {
  const double x = std::min(std::max(given, -200.0), 200.0);
  const int n = static_cast<int>(std::nearbyint(x / std::numbers::ln2));
  double p = 1;
  for (int k = 14; k > 0; --k) p = 1 + p * (x - n * std::numbers::ln2) / k;
  return std::scalbn(p, n);
}

// Right in its low 64 bits.
Whole whole_power(Whole base, Whole exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? whole_power(base, -exponent) : 0;
  Natural result = 1;
  for (int bit = 65; bit >= 0; --bit)
    result *= result * ((exponent >> bit & 1) != 0 ? static_cast<Natural>(base) : 1);
  return static_cast<Whole>(result);
}

Whole whole_result(graph::Fn fn, Whole a, Whole b) {
  using enum graph::Fn;
  if (fn == kAdd || fn == kSub) return fn == kAdd ? a + b : a - b;
  if (fn == kMul) return static_cast<Whole>(static_cast<Natural>(a) * static_cast<Natural>(b));
  if (fn == kDiv || fn == kMod) return b == 0 ? 0 : fn == kDiv ? a / b : a % b;
  if (fn == kPow) return whole_power(a, b);
  if (fn == kMax || fn == kMin) return (a > b) == (fn == kMax) ? a : b;
  return (a == b && fn != kLess) || (a < b && fn != kEqual) ? 1 : 0;
}

}  // namespace

float series_logarithm(float x) {
  if (x > 0 && std::isfinite(x)) return static_cast<float>(log64(x));
  return x == 0 ? -INFINITY : x < 0 ? NAN : x;
}

float series_tanh(float x) {
  if (std::isnan(x) || std::abs(x) <= 0x1p-13F) return x;
  const double t = exp64(-2.0 * std::abs(x));
  return static_cast<float>((x < 0 ? t - 1 : 1 - t) / (1 + t));
}

float series_power(float base, float exponent) {
  if (!std::isfinite(base) || !std::isfinite(exponent) || base == 0)
    return std::pow(base, exponent);
  const auto size = static_cast<float>(exp64(exponent * log64(std::abs(base))));
  const float odd = std::abs(std::fmod(exponent, 2.0F));
  return base > 0 || odd == 0 ? size : odd == 1 ? -size : NAN;
}

float integer_element(const graph::Node& node, const std::function<float(std::size_t)>& input) {
  Whole a = 0;
  Whole b = 0;
  for (std::size_t k = 0; k < node.inputs.size(); ++k) {
    if (std::abs(input(k)) <= 0x1p64F) (k < graph::kTerms ? a : b) += static_cast<Whole>(input(k));
  }
  Whole y = whole_result(node.fn, a, b);
  if (node.fn < graph::Fn::kMax) {
    const std::size_t spare = 128 - node.integer.bits;
    const Natural top = static_cast<Natural>(y) << spare;
    y = node.integer.is_signed ? static_cast<Whole>(top) >> spare
                               : static_cast<Whole>(top >> spare);
  }
  for (std::size_t k = 0; k < node.integer.term; ++k)
    y -= static_cast<Whole>(static_cast<float>(y));
  return static_cast<float>(y);
}

}  // namespace plangate::oracle
