// SPDX-License-Identifier: Apache-2.0
#include "engine/host/delta_net.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace plangate {

void HostDeltaNet::run(const pg_op& op, const DeltaNetWeights& weights, float* state) {
  const pg_gdn& gdn = op.gdn;
  const std::size_t channels = channels_of(gdn);
  const std::size_t kept = gdn.taps - 1;
  const std::size_t head_floats = std::size_t{gdn.key_dim} * gdn.value_dim;
  mixed_.reserve(op.rows * channels);
  gates_.reserve(std::size_t{2} * op.rows * gdn.value_heads);
  zeros_.reserve(std::max(head_floats, kept * channels));
  float* history = state + matrix_floats(gdn);
  const float* old_history = gdn.sequence.past == 0 ? zeros_.data() : history;

  pool_.for_each(
      std::size_t{op.rows} * gdn.key_heads, [&](std::size_t task, std::size_t /*thread*/) {
        prepare_row(gdn, weights, old_history, task / gdn.key_heads, task % gdn.key_heads);
      });
  const std::size_t thread_floats = round_up(head_floats + gdn.value_dim, 32);
  work_.reserve(pool_.size() * thread_floats);
  pool_.for_each(gdn.value_heads, [&](std::size_t head, std::size_t thread) {
    run_head(op, state, head, work_.data() + thread * thread_floats);
  });

  if (gdn.sequence.commit == 0) return;
  for (std::size_t slot = 0; slot < kept; ++slot) {
    const std::size_t source = slot + op.rows;
    const float* from =
        source < kept ? old_history + source * channels : gdn.inputs + (source - kept) * channels;
    std::copy_n(from, channels, history + slot * channels);
  }
}

void HostDeltaNet::prepare_row(const pg_gdn& op, const DeltaNetWeights& weights,
                               const float* history, std::size_t row, std::size_t key_head) const {
  const std::size_t channels = channels_of(op);
  std::array<const float*, kMaxConvTaps> window;
  auto ancestor = static_cast<std::int32_t>(row);
  for (std::size_t tap = op.taps, slot = op.taps - 1; tap-- > 0;) {
    window[tap] = ancestor >= 0 ? op.inputs + ancestor * channels : history + --slot * channels;
    if (ancestor >= 0) ancestor = op.sequence.parents[ancestor];
  }
  const auto convolve = [&](std::size_t first, std::size_t count) {
    std::array<const float*, kMaxConvTaps> inputs;
    for (std::size_t tap = 0; tap < op.taps; ++tap) inputs[tap] = window[tap] + first;
    float* out = mixed_.data() + row * channels + first;
    kernels_.convolve(inputs.data(), weights.conv + first, channels, op.taps, out, count);
    return out;
  };
  const std::size_t dim = op.key_dim;
  const std::size_t value_floats = std::size_t{op.value_heads} / op.key_heads * op.value_dim;
  kernels_.l2_normalise(convolve(key_head * dim, dim), 1.0F / std::sqrt(static_cast<float>(dim)),
                        dim);
  kernels_.l2_normalise(convolve((op.key_heads + key_head) * dim, dim), 1.0F, dim);
  convolve(2 * dim * op.key_heads + key_head * value_floats, value_floats);
  if (key_head != 0) return;
  const std::size_t heads = op.value_heads;
  float* alpha = gates_.data() + 2 * row * heads;
  kernels_.delta_gates(op.decay_in + row * heads, op.beta_in + row * heads, weights.decay_rate,
                       weights.decay_bias, alpha, alpha + heads, heads);
}

void HostDeltaNet::run_head(const pg_op& op, float* state, std::size_t head, float* scratch) const {
  const pg_gdn& gdn = op.gdn;
  const std::size_t heads = gdn.value_heads;
  const std::size_t key_dim = gdn.key_dim;
  const std::size_t value_dim = gdn.value_dim;
  const std::size_t key_head = head / (heads / gdn.key_heads);
  float* committed = state + head * key_dim * value_dim;
  float* working = gdn.sequence.commit != 0 ? committed : scratch;
  float* discarded = scratch + key_dim * value_dim;

  const auto step = [&](std::size_t row, float* out) {
    const float* mixed = mixed_.data() + row * channels_of(gdn);
    const float* gates = gates_.data() + 2 * row * heads;
    const float* start = gdn.sequence.past == 0 ? zeros_.data() : committed;
    kernels_.delta_step({gdn.sequence.parents[row] < 0 ? start : working, working, key_dim,
                         value_dim, mixed + key_head * key_dim,
                         mixed + (gdn.key_heads + key_head) * key_dim,
                         mixed + 2 * key_dim * gdn.key_heads + head * value_dim, gates[head],
                         gates[heads + head], out});
  };
  for (std::size_t row = 0; row < op.rows; ++row) {
    if (gdn.sequence.parents[row] != static_cast<std::int32_t>(row) - 1) {
      // A new branch: walk down to it again, which spares a copy of the state for each row.
      std::array<std::uint16_t, kMaxPrefillRows> path;
      std::size_t depth = 0;
      for (std::int32_t up = gdn.sequence.parents[row]; up >= 0; up = gdn.sequence.parents[up])
        path[depth++] = up;
      while (depth > 0) step(path[--depth], discarded);
    }
    step(row, gdn.out != nullptr ? gdn.out + (row * heads + head) * value_dim : discarded);
  }
}

}  // namespace plangate
