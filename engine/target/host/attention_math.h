// SPDX-License-Identifier: Apache-2.0
// Host kernels for one block of attention.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/target/host/row_math.h"
#include "engine/target/plangate_target.h"

namespace plangate {
namespace {

inline constexpr std::size_t kBlock = contract::kAttentionBlock;

// Lanes past a query's visible positions are computed from rubbish, and never read.
template <class Stored, std::size_t Rows>
PLANGATE_INLINE void score(const AttentionBlock& block, const float* const* queries,
                           std::size_t positions, float (&scores)[Rows][kBlock]) {
  constexpr std::size_t kVectors = kRegisters == 32 || Rows <= 2 ? 4 : 2;
  const float gain = 1.0F / __builtin_sqrtf(static_cast<float>(block.dim));
  for (std::size_t first = 0; first < positions; first += kVectors * kWidth) {
    const Stored* keys = static_cast<const Stored*>(block.keys) +
                         first / PG_KEY_PAGE * PG_KEY_PAGE * block.dim + first % PG_KEY_PAGE;
    Floats sums[Rows][kVectors] = {};
    chain(sums, queries, keys, PG_KEY_PAGE, 0, block.dim, kAllLanes);
    PLANGATE_UNROLL
    for (std::size_t r = 0; r < Rows; ++r) {
      PLANGATE_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v)
        put(&scores[r][first + v * kWidth], sums[r][v] * gain);
    }
  }
}

// Turns scores into weights in place, and writes the top score and the weights' sum.
inline void weigh(float* scores, std::size_t n, float* top_and_sum) {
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
                         const std::uint32_t* visible, std::size_t shared, std::size_t first,
                         Lanes lanes, float* partials) {
  const Stored* values = static_cast<const Stored*>(block.values) + first;
  Floats sums[Rows][Vectors] = {};
  chain(sums, weights, values, block.dim, 0, shared, lanes);
  PLANGATE_UNROLL
  for (std::size_t r = 0; r < Rows; ++r) {
    Floats own[1][Vectors];
    PLANGATE_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v) own[0][v] = sums[r][v];
    chain(own, weights + r, values, block.dim, shared, visible[r], lanes);
    PLANGATE_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v)
      put(partials + r * (block.dim + 2) + first + v * kWidth, own[0][v],
          v + 1 < Vectors ? kWidth : lanes);
  }
}

template <class Stored, std::size_t Rows>
void attend_rows(const AttentionBlock& block, std::size_t first_query) {
  const std::uint32_t* visible = block.visible + first_query;
  float* partials = block.partials + first_query * (block.dim + 2);
  std::size_t fewest = kBlock;
  std::size_t most = 0;
  for (std::size_t r = 0; r < Rows; ++r) {
    fewest = least(fewest, visible[r]);
    most = visible[r] > most ? visible[r] : most;
  }
  alignas(64) float scores[Rows][kBlock];
  score<Stored, Rows>(block, block.queries + first_query, most, scores);
  const float* weights[Rows];
  for (std::size_t r = 0; r < Rows; ++r) {
    weigh(scores[r], visible[r], partials + r * (block.dim + 2) + block.dim);
    weights[r] = scores[r];
  }
  constexpr std::size_t kVectors = kRegisters == 32 || Rows <= 2 ? 4 : 2;
  std::size_t d = 0;
  if constexpr (kRegisters == 32 && Rows <= 2) {
    for (; d + 8 * kWidth <= block.dim; d += 8 * kWidth)
      mix<Stored, Rows, 8>(block, weights, visible, fewest, d, kAllLanes, partials);
  }
  for (; d + kVectors * kWidth <= block.dim; d += kVectors * kWidth)
    mix<Stored, Rows, kVectors>(block, weights, visible, fewest, d, kAllLanes, partials);
  across(block.dim - d, [&](std::size_t i, auto lanes) {
    mix<Stored, Rows, 1>(block, weights, visible, fewest, d + i, lanes, partials);
  });
}

inline void attend(const AttentionBlock& block) {
  constexpr std::size_t kMostRows = kWidth == 4 ? 4 : 6;
  for (std::size_t query = 0; query < block.count; query += kMostRows) {
    with_count<kMostRows>(block.count - query, [&](auto rows) {
      if (block.half) return attend_rows<Half, rows>(block, query);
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
