// SPDX-License-Identifier: Apache-2.0
// The two ops that have state, one token at a time.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "engine/contract/forward.h"
#include "engine/plan/plan.h"
#include "oracle/exact/math.h"

namespace plangate::oracle {

struct KvCache {
  // Rounds to the cache's type.
  void append(Floats key, Floats value);
  // One position, as arrays() gives it.
  void append_stored(Bytes key, Bytes value);
  void truncate(std::size_t positions);
  // With a window, only that many of the last positions.
  [[nodiscard]] std::array<StateArray, 2> arrays(int layer, std::size_t window = 0) const;

  KvType type = KvType::kF16;
  std::size_t heads = 0;
  std::size_t dim = 0;
  std::size_t width = heads * dim;
  Vector keys;  // [positions][width]
  Vector values;
  std::vector<std::uint8_t> stored_keys;  // The same, in the cache's type.
  std::vector<std::uint8_t> stored_values;
};

// The query's heads against the first `positions` of the cache, or the last `window` of those.
[[nodiscard]] Vector attend(const AttentionConfig& config, const KvCache& cache,
                            std::size_t positions, Floats query, std::size_t window = 0);

struct DeltaState {
  // All zeros.
  explicit DeltaState(const GdnConfig& config);
  [[nodiscard]] std::array<StateArray, 2> arrays(const GdnConfig& config, int layer) const;

  Vector matrix;   // [value_heads][key_dim][value_dim]
  Vector history;  // [taps - 1][channels]
};

struct DeltaWeights {
  Floats conv;
  Floats decay_rate;
  Floats decay_bias;
};

[[nodiscard]] Vector delta_step(const GdnConfig& config, const DeltaWeights& weights,
                                DeltaState& state, Floats input, Floats decay_in, Floats beta_in);

}  // namespace plangate::oracle
