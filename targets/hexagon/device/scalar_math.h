// SPDX-License-Identifier: Apache-2.0
// The contract's float functions on the scalar unit, which is IEEE. It cannot divide or take a
// root, so those are done in integers.
#pragma once

#include "targets/hexagon/device/system.h"

namespace hexagon {

constexpr float kInfinity = __builtin_inff();

inline uint32_t bits_of_float(float x) { return __builtin_bit_cast(uint32_t, x); }
inline float float_of_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

// These two round correctly.
float divide(float a, float b);
float square_root(float x);

float exponential(float x);
float softplus(float x);
// The sum of x[i] * y[i], or of x[i] alone, in the contract's sixteen lanes.
float lane_sum(const float* x, const float* y, size_t count);

uint16_t to_half(float x);

inline float widen(float x) { return x; }
inline float widen(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = half & 0x7fffU;
  if (magnitude < 0x400)
    return float_of_bits(sign | bits_of_float(static_cast<float>(magnitude) * 0x1p-24F));
  return float_of_bits(sign |
                       ((magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000)));
}

}  // namespace hexagon
