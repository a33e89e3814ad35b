// SPDX-License-Identifier: Apache-2.0
// docs/numerics.md, one scalar at a time.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/contract/ops.h"

// Also compiles a function for newer processors, where an fma is no call into libm and a loop of
// integers is twice as wide. Each copy gives the same bits.
#if defined(__x86_64__) && !defined(__clang__)
#define PLANGATE_CLONED __attribute__((target_clones("default", "arch=x86-64-v3"), flatten))
#else
#define PLANGATE_CLONED
#endif

namespace plangate::oracle {

using Vector = std::vector<float>;
using Floats = std::span<const float>;

// Requires an exponent from -126 to 127.
[[nodiscard]] float power_of_two(int exponent);
[[nodiscard]] inline float half_to_float(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float magnitude = static_cast<float>(exponent == 0 ? 2 * fraction : 1024 + fraction) * 0x1p-25F *
                    static_cast<float>(1U << exponent);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return std::copysign(magnitude, static_cast<float>(static_cast<std::int16_t>(bits)));
}
[[nodiscard]] std::uint16_t float_to_half(float value);

[[nodiscard]] float exponential(float x);
[[nodiscard]] float sigmoid(float x);
[[nodiscard]] float silu(float x);
[[nodiscard]] float softplus(float x);
[[nodiscard]] float erf(float x);
[[nodiscard]] float gelu(float x);

// The fused chain over a[i] * b[i * stride], for i from 0 up.
[[nodiscard]] float chain(Floats a, const float* b, std::size_t stride = 1);
// One step of many chains: sums[i] = fma(factor, x[i], sums[i]).
void extend_chains(Vector& sums, float factor, const float* x);
// The sum of a[i] * b[i] in the contract's sixteen lanes.
[[nodiscard]] float lane_sum(Floats a, Floats b);

// Normalises each run of weight-many elements.
[[nodiscard]] Vector rms_norm(Floats x, Floats weight, float epsilon);
[[nodiscard]] Vector layer_norm(Floats x, Floats weight, Floats bias, float epsilon);
[[nodiscard]] Vector add(Floats x, Floats y);
[[nodiscard]] Vector scale(Floats x, float gain);
// Times x, unless that is empty.
[[nodiscard]] Vector activate(Nonlinearity kind, Floats gate, Floats x);
[[nodiscard]] Vector silu_gate(Floats gate, Floats x);
[[nodiscard]] Vector sigmoid_gate(Floats gate, Floats x);
// Rotates each head of `head_dim` elements.
[[nodiscard]] Vector rope(Floats x, std::size_t head_dim, std::size_t position, Floats frequencies,
                          float gain);
[[nodiscard]] std::uint32_t argmax(Floats x);
[[nodiscard]] Vector multiply(Floats x, Floats y);
[[nodiscard]] Vector hadamard(Floats x, std::size_t block);

struct Choice {
  std::size_t expert;
  float weight;
};

// In ascending order of expert.
[[nodiscard]] std::vector<Choice> route(Floats logits, std::size_t active, bool normalise);
// `sum` after one more expert.
[[nodiscard]] Vector mix(Floats sum, float weight, Floats x);

}  // namespace plangate::oracle
