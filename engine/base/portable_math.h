// SPDX-License-Identifier: Apache-2.0
// exp and log to nearly double precision, from basic operations alone, so that packs and sampled
// tokens do not depend on the C library.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

namespace plangate {

inline double portable_exp(double x) {
  if (std::isnan(x)) return x;
  x = std::clamp(x, -800.0, 800.0);
  const double n = std::nearbyint(x / std::numbers::ln2);
  const double r = x - n * std::numbers::ln2;
  double sum = 1;
  for (int k = 14; k > 0; --k) sum = 1 + sum * r * (1.0 / k);
  return std::ldexp(sum, static_cast<int>(n));
}

// Requires a finite x above 0.
inline double portable_log(double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent) * 2;
  const double z = (fraction - 1) / (fraction + 1);
  double sum = 0;
  for (int k = 37; k > 0; k -= 2) sum = 1.0 / k + sum * z * z;
  return 2 * z * sum + (exponent - 1) * std::numbers::ln2;
}

}  // namespace plangate
