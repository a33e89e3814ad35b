// SPDX-License-Identifier: Apache-2.0
#include "oracle/exact/steps.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

#include "engine/contract/contract.h"

namespace plangate::oracle {
namespace {

using Stored = std::vector<std::uint8_t>;

StateArray to_array(int layer, std::string_view name, const Vector& values, std::size_t width) {
  const Bytes bytes = bytes_of(values);
  return {layer, name, sizeof(float), width, {bytes.begin(), bytes.end()}};
}

template <class Number>
void push(Stored& to, Number number) {
  to.resize(to.size() + sizeof number);
  store(&to[to.size() - sizeof number], number);
}

float from_brain(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

void push_int8_head(Stored& to, Floats head) {
  float top = 0;
  for (const float x : head) top = std::isfinite(x) ? std::max(top, std::abs(x)) : INFINITY;
  const bool ordinary = top >= 0x1p-100F && std::isfinite(top);
  auto scale = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(top / 127) >> 16);
  if (from_brain(scale) < top / 127) ++scale;
  for (const float x : head)
    push(to, static_cast<std::int8_t>(ordinary ? std::nearbyint(x * (1 / from_brain(scale))) : 0));
  push<std::uint16_t>(to, ordinary ? scale : std::isfinite(top) ? 0 : 0x7fc0);
}

Stored encode(const KvCache& cache, Floats row) {
  Stored stored;
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (cache.type == KvType::kF32) push(stored, row[i]);
    if (cache.type == KvType::kF16) push(stored, float_to_half(row[i]));
    if (cache.type == KvType::kInt8 && i % cache.dim == 0)
      push_int8_head(stored, row.subspan(i, cache.dim));
  }
  return stored;
}

PLANGATE_CLONED void decode_head(const KvCache& cache, Bytes row, std::size_t head, Vector& to) {
  const std::uint8_t* from = &row[head * (row.size() / cache.heads)];
  to.resize(to.size() + cache.dim);
  const std::span decoded = std::span(to).last(cache.dim);
  for (std::size_t d = 0; d < decoded.size(); ++d) {
    decoded[d] =
        (cache.type == KvType::kF32   ? load<float>(from + 4 * d)
         : cache.type == KvType::kF16 ? half_to_float(load<std::uint16_t>(from + 2 * d))
                                      : static_cast<float>(load<std::int8_t>(from + d)) *
                                            from_brain(load<std::uint16_t>(from + cache.dim)));
  }
}

// Over the positions from `begin` up to `end`.
Vector attend_head(const KvCache& cache, std::size_t begin, std::size_t end, std::size_t column,
                   Floats query) {
  const std::size_t dim = query.size();
  const float gain = 1 / std::sqrt(static_cast<float>(dim));
  float top = 0;
  float total = 0;
  Vector out(dim);
  for (std::size_t first = begin, count = 0; first < end; first += count) {
    const std::size_t unseen = first % contract::kAttentionBlock;
    count = std::min(contract::kAttentionBlock - unseen, end - first);
    Vector weights(count);
    float block_top = -INFINITY;
    for (std::size_t t = 0; t < weights.size(); ++t) {
      weights[t] = chain(query, &cache.keys[(first + t) * cache.width + column]) * gain;
      block_top = std::max(block_top, weights[t]);
    }
    for (float& weight : weights) weight = exponential(weight - block_top);
    Vector in_lanes(unseen);
    in_lanes.insert(in_lanes.end(), weights.begin(), weights.end());
    const float block_total = lane_sum(in_lanes, Vector(in_lanes.size(), 1));
    Vector block_out(dim);
    for (std::size_t t = 0; t < weights.size(); ++t)
      extend_chains(block_out, weights[t], &cache.values[(first + t) * cache.width + column]);

    if (first == begin) {
      std::tie(top, total, out) = std::tie(block_top, block_total, block_out);
      continue;
    }
    const float new_top = std::max(top, block_top);
    const float kept = exponential(top - new_top);
    const float added = exponential(block_top - new_top);
    for (std::size_t d = 0; d < dim; ++d) out[d] = std::fma(out[d], kept, block_out[d] * added);
    total = std::fma(total, kept, block_total * added);
    top = new_top;
  }
  for (float& value : out) value *= 1 / total;
  return out;
}

Vector l2_normalised(Floats x, float gain) {
  const float factor = gain / std::sqrt(lane_sum(x, x) + contract::kGdnNormEpsilon);
  Vector y(x.begin(), x.end());
  for (float& value : y) value *= factor;
  return y;
}

}  // namespace

void KvCache::append(Floats key, Floats value) {
  append_stored(encode(*this, key), encode(*this, value));
}

void KvCache::append_stored(Bytes key, Bytes value) {
  stored_keys.insert(stored_keys.end(), key.begin(), key.end());
  stored_values.insert(stored_values.end(), value.begin(), value.end());
  for (std::size_t head = 0; head < heads; ++head) {
    decode_head(*this, key, head, keys);
    decode_head(*this, value, head, values);
  }
}

void KvCache::truncate(std::size_t positions) {
  keys.resize(positions * width);
  values.resize(positions * width);
  stored_keys.resize(positions * heads * stored_elements(type, dim) * element_bytes(type));
  stored_values.resize(stored_keys.size());
}

std::array<StateArray, 2> KvCache::arrays(int layer, std::size_t window) const {
  const std::size_t row = heads * stored_elements(type, dim);
  const auto seen = [&](const Stored& all) {
    const Bytes last =
        window == 0 ? all
                    : Bytes(all).last(std::min(all.size(), window * row * element_bytes(type)));
    return Stored(last.begin(), last.end());
  };
  return {StateArray{layer, "keys", element_bytes(type), row, seen(stored_keys)},
          StateArray{layer, "values", element_bytes(type), row, seen(stored_values)}};
}

Vector attend(const AttentionConfig& config, const KvCache& cache, std::size_t positions,
              Floats query, std::size_t window) {
  const std::size_t begin = window != 0 && positions > window ? positions - window : 0;
  const std::size_t dim = config.head_dim;
  Vector out;
  for (std::size_t head = 0; head < config.heads; ++head) {
    const std::size_t kv_head = head / (config.heads / config.kv_heads);
    const Vector part =
        attend_head(cache, begin, positions, kv_head * dim, query.subspan(head * dim, dim));
    out.insert(out.end(), part.begin(), part.end());
  }
  return out;
}

DeltaState::DeltaState(const GdnConfig& config)
    : matrix(config.key_dim * config.value_width()),
      history(config.conv_taps == 0 ? 0 : (config.conv_taps - 1) * config.channels()) {}

std::array<StateArray, 2> DeltaState::arrays(const GdnConfig& config, int layer) const {
  return {to_array(layer, "matrix", matrix, config.value_dim),
          to_array(layer, "history", history, config.channels())};
}

PLANGATE_CLONED Vector delta_step(const GdnConfig& config, const DeltaWeights& weights,
                                  DeltaState& state, Floats input, Floats decay_in,
                                  Floats beta_in) {
  const std::size_t channels = config.channels();
  const std::size_t dk = config.key_dim;
  const std::size_t dv = config.value_dim;

  Vector window = state.history;  // [taps][channels]
  window.insert(window.end(), input.begin(), input.end());
  state.history.assign(window.data() + channels, window.data() + window.size());
  Vector mixed(channels);
  for (std::size_t c = 0; c < channels; ++c) {
    for (std::size_t at = c; at < window.size(); at += channels)
      mixed[c] = std::fma(weights.conv[at], window[at], mixed[c]);
    mixed[c] = silu(mixed[c]);
  }

  Vector out(config.value_width());
  for (std::size_t head = 0; head < config.value_heads; ++head) {
    const std::size_t key_head = head / (config.value_heads / config.key_heads);
    const Vector q = l2_normalised(Floats(mixed).subspan(key_head * dk, dk),
                                   1 / std::sqrt(static_cast<float>(dk)));
    const Vector k =
        l2_normalised(Floats(mixed).subspan((config.key_heads + key_head) * dk, dk), 1);
    const float* v = &mixed[2 * config.key_heads * dk + head * dv];
    const float alpha =
        exponential(weights.decay_rate[head] * softplus(decay_in[head] + weights.decay_bias[head]));
    const float beta = sigmoid(beta_in[head]);
    float* matrix = &state.matrix[head * dk * dv];
    Vector delta(dv);
    for (std::size_t i = 0; i < dk; ++i) extend_chains(delta, k[i], matrix + i * dv);
    for (std::size_t j = 0; j < dv; ++j) delta[j] = (v[j] - alpha * delta[j]) * beta;
    Vector sums(dv);
    for (std::size_t i = 0; i < dk; ++i) {
      float* row = matrix + i * dv;
      for (std::size_t j = 0; j < dv; ++j) row[j] = std::fma(k[i], delta[j], alpha * row[j]);
      extend_chains(sums, q[i], row);
    }
    std::ranges::copy(sums, &out[head * dv]);
  }
  return out;
}

}  // namespace plangate::oracle
