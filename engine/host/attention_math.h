// SPDX-License-Identifier: Apache-2.0
// Host kernels for one block of attention. Keys and values are read in strides, which memory
// serves slowly. So scoring asks for the block's values, in order, and mixing for the next keys.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/host/row_math.h"
#include "engine/include/plangate/plangate_target.h"

namespace plangate {
namespace {

inline constexpr std::size_t kBlock = contract::kAttentionBlock;

template <class Stored>
inline constexpr std::size_t kScaleElements = sizeof(Stored) == 1 ? 2 : 0;

inline void to_int8(const float* x, std::int8_t* out, std::size_t n) {
  // As integers, NaN and infinity are the largest magnitudes.
  Ints tops{};
  across(n, [&](std::size_t i, auto lanes) {
    const Ints magnitudes = same_bits<Ints>(get(x + i, lanes)) & 0x7fffffff;
    tops = magnitudes > tops ? magnitudes : tops;
  });
  const auto top = same_bits<float>(fold_lanes(tops, [](Ints a, Ints b) { return a > b ? a : b; }));
  std::uint32_t scale = top < kInfinity ? 0 : 0x7fc0;
  if (top >= 0x1p-100F && top < kInfinity) {
    scale = (same_bits<std::uint32_t>(top / 127) + 0xffff) >> 16;
    const float inverse = 1 / same_bits<float>(scale << 16);
    across(n, [=](std::size_t i, auto lanes) {
      const Floats rounded =
          get(x + i, lanes) * inverse + contract::kRoundingBias - contract::kRoundingBias;
      put(out + i, to_chars(__builtin_convertvector(rounded, Ints)), lanes);
    });
  } else {
    __builtin_memset(out, 0, n);
  }
  out[n] = static_cast<std::int8_t>(scale);
  out[n + 1] = static_cast<std::int8_t>(scale >> 8);
}

// The scales of kWidth keys, from their low bytes.
PLANGATE_INLINE Floats key_scales(const void* low) {
  Chars bytes[2];
  __builtin_memcpy(&bytes[0], low, kWidth);
  __builtin_memcpy(&bytes[1], static_cast<const char*>(low) + PG_KEY_PAGE, kWidth);
  return same_bits<Floats>((same_bits<Words>(to_ints(bytes[0])) & 0xff) << 16 |
                           same_bits<Words>(to_ints(bytes[1])) << 24);
}

// Lanes outside the positions that a query sees are computed from rubbish, and never read.
template <class Stored, std::size_t Rows>
PLANGATE_INLINE void score(const AttentionBlock& block, const float* const* queries,
                           std::size_t begin, std::size_t positions,
                           float (&scores)[Rows][kBlock]) {
  constexpr std::size_t kVectors = kRegisters == 32 || Rows <= 2 ? 4 : 2;
  const float gain = 1.0F / __builtin_sqrtf(static_cast<float>(block.dim));
  for (std::size_t first = begin - begin % (kVectors * kWidth); first < positions;
       first += kVectors * kWidth) {
    const Stored* keys = static_cast<const Stored*>(block.keys) +
                         first / PG_KEY_PAGE * PG_KEY_PAGE *
                             (block.dim + kScaleElements<Stored>)+first % PG_KEY_PAGE;
    Floats scales[kVectors] = {};
    if constexpr (kScaleElements<Stored> != 0) {
      PLANGATE_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v)
        scales[v] = key_scales(keys + block.dim * PG_KEY_PAGE + v * kWidth);
    }
    Floats sums[Rows][kVectors] = {};
    chain(
        sums, queries, keys, PG_KEY_PAGE, 0, block.dim, kAllLanes,
        [&](std::size_t /*d*/, std::size_t v) PLANGATE_INLINE_LAMBDA { return scales[v]; },
        static_cast<const Stored*>(block.values) + first * (block.dim + kScaleElements<Stored>));
    PLANGATE_UNROLL
    for (std::size_t r = 0; r < Rows; ++r) {
      PLANGATE_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v)
        put(&scores[r][first + v * kWidth], sums[r][v] * gain);
    }
  }
}

// Turns scores into weights in place, and writes the top score and the weights' sum.
inline void weigh(float* scores, std::size_t begin, std::size_t n, float* top_and_sum) {
  for (std::size_t t = 0; t < begin; ++t) scores[t] = -kInfinity;
  const std::size_t padded = (n + kWidth - 1) / kWidth * kWidth;
  if (n < padded)
    put(scores + padded - kWidth,
        first_lanes(get(scores + padded - kWidth), n % kWidth, -kInfinity));
  Floats tops = splat(-kInfinity);
  for (std::size_t i = 0; i < padded; i += kWidth) tops = greater(get(scores + i), tops);
  const float top = fold_lanes(tops, [](Floats a, Floats b) { return greater(a, b); });
  top_and_sum[0] = top;
  top_and_sum[1] = lane_sum(padded, [=](Floats sum, std::size_t i, auto /*lanes*/) {
    const Floats weight = exponential(get(scores + i) - top);
    put(scores + i, weight);
    return sum + weight;
  });
}

// Sums Vectors vectors of each value, from dimension `first`. Rows go together as far as all of
// them see, and then alone: a slot that a row does not see may hold NaN.
template <class Stored, std::size_t Rows, std::size_t Vectors, class Lanes>
PLANGATE_INLINE void mix(const AttentionBlock& block, const float* const* weights,
                         const float* scales, const std::uint32_t* visible, std::size_t begin,
                         std::size_t shared, std::size_t first, Lanes lanes, float* partials) {
  const Stored* values = static_cast<const Stored*>(block.values) + first;
  Floats sums[Rows][Vectors] = {};
  const std::size_t stride = block.dim + kScaleElements<Stored>;
  const auto scale = [=](std::size_t t, std::size_t /*v*/)
                         PLANGATE_INLINE_LAMBDA { return splat(scales[t]); };
  // A block that is not full is the last, and asks only for what it has.
  const Stored* keys =
      static_cast<const Stored*>(block.keys) + (shared == kBlock ? kBlock * stride : 0);
  chain(sums, weights, values, stride, begin, shared, lanes, scale, keys + first * shared);
  PLANGATE_UNROLL
  for (std::size_t r = 0; r < Rows; ++r) {
    Floats own[1][Vectors];
    PLANGATE_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v) own[0][v] = sums[r][v];
    chain(own, weights + r, values, stride, shared, visible[r], lanes, scale);
    PLANGATE_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v)
      put(partials + r * (block.dim + 2) + first + v * kWidth, own[0][v],
          v + 1 < Vectors ? kWidth : lanes);
  }
}

template <class Stored, std::size_t Rows>
void attend_rows(const AttentionBlock& block, std::size_t first_query) {
  const std::size_t begin = block.first_seen[first_query];
  const std::uint32_t* visible = block.visible + first_query;
  float* partials = block.partials + first_query * (block.dim + 2);
  std::size_t fewest = kBlock;
  std::size_t most = 0;
  for (std::size_t r = 0; r < Rows; ++r) {
    fewest = least(fewest, visible[r]);
    most = visible[r] > most ? visible[r] : most;
  }
  alignas(64) float scores[Rows][kBlock];
  score<Stored, Rows>(block, block.queries + first_query, begin, most, scores);
  const float* weights[Rows];
  for (std::size_t r = 0; r < Rows; ++r) {
    weigh(scores[r], begin, visible[r], partials + r * (block.dim + 2) + block.dim);
    weights[r] = scores[r];
  }
  float scales[kBlock];
  for (std::size_t t = begin; kScaleElements<Stored> != 0 && t < most; ++t) {
    const auto* scale =
        static_cast<const std::uint8_t*>(block.values) + t * (block.dim + 2) + block.dim;
    scales[t] = same_bits<float>(std::uint32_t{scale[0]} << 16 | std::uint32_t{scale[1]} << 24);
  }
  constexpr std::size_t kVectors = kRegisters == 32 || Rows <= 2 ? 4 : 2;
  std::size_t d = 0;
  if constexpr (kRegisters == 32 && Rows <= 2) {
    for (; d + 8 * kWidth <= block.dim; d += 8 * kWidth)
      mix<Stored, Rows, 8>(block, weights, scales, visible, begin, fewest, d, kAllLanes, partials);
  }
  for (; d + kVectors * kWidth <= block.dim; d += kVectors * kWidth)
    mix<Stored, Rows, kVectors>(block, weights, scales, visible, begin, fewest, d, kAllLanes,
                                partials);
  across(block.dim - d, [&](std::size_t i, auto lanes) {
    mix<Stored, Rows, 1>(block, weights, scales, visible, begin, fewest, d + i, lanes, partials);
  });
}

inline void attend(const AttentionBlock& block) {
  constexpr std::size_t kMostRows = kWidth == 4 ? 4 : 6;
  for (std::size_t query = 0, end = 1; query < block.count; query = end++) {
    // Queries go together only if they begin at one position.
    while (end < least(block.count, query + kMostRows) &&
           block.first_seen[end] == block.first_seen[query])
      ++end;
    with_count<kMostRows>(end - query, [&](auto rows) {
      if (block.element_bytes == 1) return attend_rows<std::int8_t, rows>(block, query);
      if (block.element_bytes == 2) return attend_rows<Half, rows>(block, query);
      attend_rows<float, rows>(block, query);
    });
  }
}

inline void merge_partials(float* running, const float* next, std::size_t dim) {
  const float top = next[dim] > running[dim] ? next[dim] : running[dim];
  const Floats gains = exponential(first_lanes(splat(running[dim]), 1, next[dim]) - top);
  const Floats kept = splat(gains[0]);
  const float added = gains[1];
  across(dim, [=](std::size_t i, auto lanes) {
    put(running + i, fused(get(running + i, lanes), kept, get(next + i, lanes) * added), lanes);
  });
  running[dim] = top;
  running[dim + 1] = __builtin_fmaf(running[dim + 1], gains[0], next[dim + 1] * added);
}

inline void finish_partial(const float* partial, float* out, std::size_t dim) {
  const float inverse = 1.0F / partial[dim + 1];
  across(dim, [=](std::size_t i, auto lanes) {
    put(out + i, get(partial + i, lanes) * inverse, lanes);
  });
}

}  // namespace
}  // namespace plangate
