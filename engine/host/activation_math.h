// SPDX-License-Identifier: Apache-2.0
// The host kernel for `activate`.
#pragma once

#include <cstddef>

#include "engine/host/kernels.h"
#include "engine/host/lanes.h"

namespace plangate {
namespace {

PLANGATE_INLINE Floats error_function(Floats x) {
  const Words sign = same_bits<Words>(x) & 0x80000000U;
  const Floats t =
      1.0F / (1.0F + contract::kErfStep * same_bits<Floats>(same_bits<Words>(x) ^ sign));
  Floats sum{};
  for (const float term : contract::kErfTerms) sum = (sum + term) * t;
  const Floats size = 1.0F - sum * exponential(-(x * x));
  return same_bits<Floats>((same_bits<Words>(size) & 0x7fffffffU) | sign);
}

PLANGATE_INLINE Floats activated(Nonlinearity kind, Floats x) {
  if (kind == Nonlinearity::kSilu) return silu(x);
  if (kind == Nonlinearity::kGelu)
    return 0.5F * x * (1.0F + error_function(x * contract::kRootHalf));
  if (kind == Nonlinearity::kGeluTanh) {
    const Floats slope = fused(x * x, splat(contract::kGeluCubic), splat(contract::kGeluLinear));
    return x / (1.0F + exponential(-(x * slope)));
  }
  const Floats positive = greater(Floats{}, x);
  return kind == Nonlinearity::kRelu ? positive : positive * positive;
}

inline void activate(Nonlinearity kind, const float* gate, const float* x, float* out,
                     std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    const Floats y = activated(kind, get(gate + i, lanes));
    put(out + i, x != nullptr ? y * get(x + i, lanes) : y, lanes);
  });
}

}  // namespace
}  // namespace plangate
