// SPDX-License-Identifier: Apache-2.0
// Into int8 planes at one scale, and back from their exact sums.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/target/host/row_math.h"

namespace plangate {
namespace {

inline float largest_magnitude(const float* x, std::size_t n) {
  return same_bits<float>(largest_magnitude_bits(x, n));
}

inline void to_planes(const PlaneCodes& job) {
  const bool wide = job.low != nullptr;
  const Floats floor = splat(static_cast<float>(wide ? -contract::kMaxWideCode : -128 - job.zero));
  const Floats ceiling = splat(static_cast<float>(wide ? contract::kMaxWideCode : 127 - job.zero));
  const std::int32_t bias = same_bits<std::int32_t>(contract::kRoundingBias) - job.zero;
  across(job.count, [=](std::size_t i, auto lanes) {
    const Floats raised = greater(get(job.x + i, lanes) * job.inverse, floor);
    const Ints code =
        same_bits<Ints>((raised < ceiling ? raised : ceiling) + contract::kRoundingBias) - bias;
    if (!wide) return put(job.high + i, to_chars(code), lanes);
    const Ints high = (code + 128) >> 8;
    put(job.high + i, to_chars(high), lanes);
    put(job.low + i, to_chars(code - high * 256), lanes);
  });
}

inline void from_planes(const PlaneSums& job) {
  // Unsigned, since a faulty target's sums may be anything.
  using Bits = std::uint64_t __attribute__((vector_size(8 * kWidth)));
  using Longs = std::int64_t __attribute__((vector_size(8 * kWidth)));
  across(job.count, [=](std::size_t i, auto lanes) {
    Bits sums{};
    Bits other{};
    __builtin_memcpy(&sums, job.high + i, lanes * sizeof(std::int64_t));
    if (job.low != nullptr) {
      __builtin_memcpy(&other, job.low + i, lanes * sizeof(std::int64_t));
      sums = (sums << 8) + other;
    }
    if (job.offsets != nullptr) {
      __builtin_memcpy(&other, job.offsets + i, lanes * sizeof(std::int64_t));
      sums -= other;
    }
    Chars exponents{};
    __builtin_memcpy(&exponents, job.exponents + i, lanes);
    const auto units =
        same_bits<Floats>(same_bits<Words>(to_ints(exponents) + (127 - contract::kScaleBits)) << 23);
    put(job.out + i,
        __builtin_convertvector(__builtin_convertvector(sums, Longs), Floats) * (units * job.scale),
        lanes);
  });
}

}  // namespace
}  // namespace plangate
