// SPDX-License-Identifier: Apache-2.0
// Host kernels for Gated DeltaNet.
#pragma once

#include <cstddef>

#include "engine/host/row_math.h"

namespace plangate {
namespace {

inline void convolve(const float* const* inputs, const float* weights, std::size_t stride,
                     std::size_t taps, float* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    Floats sum{};
    for (std::size_t tap = 0; tap < taps; ++tap)
      sum = fused(get(weights + tap * stride + i, lanes), get(inputs[tap] + i, lanes), sum);
    put(out + i, silu(sum), lanes);
  });
}

inline void l2_normalise(float* x, float gain, std::size_t n) {
  const float factor = gain / __builtin_sqrtf(sum_of_squares(x, n) + contract::kGdnNormEpsilon);
  across(n, [=](std::size_t i, auto lanes) { put(x + i, get(x + i, lanes) * factor, lanes); });
}

PLANGATE_INLINE Floats softplus(Floats x) {
  const Floats e = exponential(x > 0.0F ? -x : x);
  const Floats z = e / (2.0F + e);
  return fused(z, polynomial(contract::kLogTerms, z * z), greater(x, Floats{}));
}

inline void delta_gates(const float* decay_in, const float* beta_in, const float* rate,
                        const float* bias, float* alpha, float* beta, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    put(alpha + i,
        exponential(get(rate + i, lanes) *
                    softplus(get(decay_in + i, lanes) + get(bias + i, lanes))),
        lanes);
    put(beta + i, sigmoid(get(beta_in + i, lanes)), lanes);
  });
}

// Columns of the state are independent, so a few vectors of them go through both passes at once.
template <std::size_t Vectors, class Lanes>
PLANGATE_INLINE void delta_columns(const DeltaStep& step, std::size_t first, Lanes lanes) {
  const std::size_t stride = step.value_dim;
  const float* from = step.from + first;
  float* to = step.to + first;
  Floats recalled[1][Vectors] = {};
  chain(recalled, &step.key, from, stride, 0, step.key_dim, lanes);
  const Floats alpha = splat(step.alpha);
  Floats delta[Vectors];
  Floats out[Vectors] = {};
  PLANGATE_UNROLL
  for (std::size_t v = 0; v < Vectors; ++v)
    delta[v] = (get(step.value + first + v * kWidth, lanes) - alpha * recalled[0][v]) * step.beta;
  const float* keys = step.key;
  const float* queries = step.query;
  for (std::size_t i = 0, n = step.key_dim; i < n; ++i) {
    const Floats key = splat(keys[i]);
    const Floats query = splat(queries[i]);
    PLANGATE_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v) {
      const Floats state = fused(key, delta[v], alpha * get(from + i * stride + v * kWidth, lanes));
      put(to + i * stride + v * kWidth, state, lanes);
      out[v] = fused(query, state, out[v]);
    }
  }
  PLANGATE_UNROLL
  for (std::size_t v = 0; v < Vectors; ++v) put(step.out + first + v * kWidth, out[v], lanes);
}

inline void delta_step(const DeltaStep& step) {
  constexpr std::size_t kVectors = kRegisters / 4;
  std::size_t first = 0;
  for (; first + kVectors * kWidth <= step.value_dim; first += kVectors * kWidth)
    delta_columns<kVectors>(step, first, kAllLanes);
  across(step.value_dim - first,
         [&](std::size_t i, auto lanes) { delta_columns<1>(step, first + i, lanes); });
}

}  // namespace
}  // namespace plangate
