// SPDX-License-Identifier: Apache-2.0
// Into int8 planes at one scale, and back from their exact sums.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "engine/host/row_math.h"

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

template <std::size_t... Lane>
PLANGATE_INLINE Floats joined(FewFloats low, FewFloats high,
                              std::index_sequence<Lane...> /*lanes*/) {
  return __builtin_shufflevector(low, high, Lane...);
}

inline void from_planes(const PlaneSums& given) {
  // A vector holds half as many sums as floats. They are unsigned, since a faulty target's may be
  // anything.
  constexpr std::size_t kHalf = kWidth / 2;
  const PlaneSums job = given;
  const auto sums_at = [&](std::size_t i, auto count) PLANGATE_INLINE_LAMBDA {
    const auto read = [&](const std::int64_t* from) PLANGATE_INLINE_LAMBDA {
      LongWords bits{};
      __builtin_memcpy(&bits, from + i, count * sizeof(std::int64_t));
      return bits;
    };
    LongWords sums = read(job.high);
    if (job.low != nullptr) sums = (sums << 8) + read(job.low);
    if (job.offsets != nullptr) sums -= read(job.offsets);
    return to_floats(same_bits<Longs>(sums));
  };
  across(job.count, [&](std::size_t i, auto lanes) PLANGATE_INLINE_LAMBDA {
    const FewFloats low = sums_at(i, least(lanes, kHalf));
    const FewFloats high = lanes > kHalf ? sums_at(i + kHalf, lanes - kHalf) : FewFloats{};
    Chars exponents{};
    __builtin_memcpy(&exponents, job.exponents + i, lanes);
    const auto units = same_bits<Floats>(
        same_bits<Words>(to_ints(exponents) + (127 - contract::kScaleBits)) << 23);
    put(job.out + i, joined(low, high, std::make_index_sequence<kWidth>()) * (units * job.scale),
        lanes);
  });
}

}  // namespace
}  // namespace plangate
