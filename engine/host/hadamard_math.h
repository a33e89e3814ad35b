// SPDX-License-Identifier: Apache-2.0
// The Walsh-Hadamard transform.
#pragma once

#include <cstddef>

#include "engine/host/lanes.h"

namespace plangate {
namespace {

// The butterflies at distances from `Distance` up to half a vector.
template <std::size_t Distance = 1>
PLANGATE_INLINE Floats butterflies_within(Floats x) {
  if constexpr (Distance == kWidth) {
    return x;
  } else {
    Floats partner{};
    PLANGATE_UNROLL
    for (std::size_t i = 0; i < kWidth; ++i) partner[i] = x[i ^ Distance];
    const Ints upper = lane_numbers() & static_cast<std::int32_t>(Distance);
    return butterflies_within<2 * Distance>(upper != 0 ? partner - x : x + partner);
  }
}

inline void hadamard(float* x, std::size_t n, std::size_t block) {
  const float gain = 1.0F / __builtin_sqrtf(static_cast<float>(block));
  const bool whole_vectors = block >= kWidth;
  across(n, [=](std::size_t i, auto lanes) {
    const Floats scaled = get(x + i, lanes) * gain;
    put(x + i, whole_vectors ? butterflies_within(scaled) : scaled, lanes);
  });
  for (std::size_t distance = whole_vectors ? kWidth : 1; distance < block; distance *= 2) {
    for (float* low = x; low < x + n; low += 2 * distance) {
      across(distance, [=](std::size_t i, auto lanes) {
        const Floats u = get(low + i, lanes);
        const Floats v = get(low + distance + i, lanes);
        put(low + i, u + v, lanes);
        put(low + distance + i, u - v, lanes);
      });
    }
  }
}

inline void multiply(const float* x, const float* y, float* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    put(out + i, get(x + i, lanes) * get(y + i, lanes), lanes);
  });
}

}  // namespace
}  // namespace plangate
