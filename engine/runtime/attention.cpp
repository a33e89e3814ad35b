// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "engine/runtime/layer.h"

namespace plangate {
namespace {

class Attention final : public LayerPart {
 public:
  Attention(const Runtime& runtime, int layer, const LayerState& state)
      : config_(runtime.plan.model.attention),
        state_(state),
        norm_(runtime.weights.at(layer_tensor(layer, "input_layernorm.weight"))),
        query_norm_(runtime.weights.find(layer_tensor(layer, "self_attn.q_norm.weight"))),
        key_norm_(runtime.weights.find(layer_tensor(layer, "self_attn.k_norm.weight"))),
        in_(runtime, layer, Role::kAttnIn),
        out_(runtime, layer, Role::kAttnOut) {}

  void run(Workspace& work, float* x) override {
    Runtime& runtime = work.runtime;
    const std::size_t hidden = runtime.plan.model.hidden;
    const std::size_t width = config_.query_width();
    float* normed = work.rows_of(0, hidden);
    float* queries = work.rows_of(1, width);
    float* keys = work.rows_of(2, config_.kv_width());
    float* values = work.rows_of(3, config_.kv_width());
    float* mixed = work.rows_of(4, width);
    float* gates = config_.output_gate ? work.rows_of(5, width) : nullptr;
    float* projected = config_.output_gate ? work.rows_of(6, 2 * width) : queries;

    runtime.rms_norm(Role::kAttnIn, norm_, x, normed, hidden);
    work.projector.project(in_, normed, {projected, keys, values});
    if (config_.output_gate) split_heads(runtime, projected, queries, gates);
    if (config_.qk_norm) {
      runtime.rms_norm(Role::kAttn, *query_norm_, queries, queries, width);
      runtime.rms_norm(Role::kAttn, *key_norm_, keys, keys, config_.kv_width());
    }
    rope(work, "queries", queries, width);
    rope(work, "keys", keys, config_.kv_width());

    rotate(runtime, queries, width);
    rotate(runtime, keys, config_.kv_width());
    rotate(runtime, values, config_.kv_width());
    queries_.keep(runtime, queries, width);
    keys_.keep(runtime, keys, config_.kv_width());
    values_.keep(runtime, values, config_.kv_width());
    pg_op op = step(runtime, queries, keys, values);
    op.attn.out = mixed;
    runtime.submit(*state_.owner, Role::kAttn, {&op, 1}, std::array{std::size_t{0}});
    rotate(runtime, mixed, width);
    runtime.trace(Role::kAttn, OpKind::kAttnStep, "", mixed, width);

    if (config_.output_gate) {
      runtime.for_rows(Role::kAttnOut, OpKind::kSigmoidGate, width, [&](std::size_t row) {
        runtime.kernels.sigmoid_gate(gates + row * width, mixed + row * width, mixed + row * width,
                                     width);
      });
      runtime.trace(Role::kAttnOut, OpKind::kSigmoidGate, "", mixed, width);
    }
    work.projector.project(out_, mixed, {normed});
    runtime.add_residual(Role::kAttnOut, x, normed);
  }

  std::optional<pg_op> commit_op(Runtime& runtime, std::span<const std::size_t> path) override {
    return step(runtime, queries_.select(path), keys_.select(path), values_.select(path));
  }

 private:
  pg_op step(const Runtime& runtime, const float* queries, const float* keys,
             const float* values) const {
    pg_op op = runtime.make(OpKind::kAttnStep, Role::kAttn);
    op.attn = state_.shape.attn;
    op.attn.sequence = runtime.sequence(state_.buffer.get());
    op.attn.queries = queries;
    op.attn.keys = keys;
    op.attn.values = values;
    return op;
  }

  // Into the int8 cache's basis, or back out of it.
  void rotate(Runtime& runtime, float* heads, std::size_t width) const {
    if (!runtime.plan.policy.rotates_kv()) return;
    runtime.for_rows(Role::kAttn, OpKind::kHadamard, width, [&](std::size_t row) {
      runtime.kernels.hadamard(heads + row * width, width, kv_rotation_block(config_.head_dim));
    });
  }

  void split_heads(Runtime& runtime, const float* projected, float* queries, float* gates) const {
    const std::size_t width = config_.query_width();
    runtime.for_rows(Role::kAttnOut, OpKind::kSigmoidGate, width, [&](std::size_t row) {
      for (std::size_t at = row * width; at < (row + 1) * width; at += config_.head_dim) {
        std::copy_n(projected + 2 * at, config_.head_dim, queries + at);
        std::copy_n(projected + 2 * at + config_.head_dim, config_.head_dim, gates + at);
      }
    });
  }

  void rope(Workspace& work, std::string_view label, float* heads, std::size_t width) const {
    const std::size_t pairs = config_.rotary_dims / 2;
    work.runtime.for_rows(Role::kAttn, OpKind::kRope, width, [&](std::size_t row) {
      const float* cosines = work.angles.data() + row * 2 * pairs;
      for (std::size_t at = 0; at < width; at += config_.head_dim)
        work.runtime.kernels.rope(heads + row * width + at, cosines, cosines + pairs, pairs);
    });
    work.runtime.trace(Role::kAttn, OpKind::kRope, label, heads, width);
  }

  const AttentionConfig& config_;
  const LayerState& state_;
  const Weight& norm_;
  const Weight* query_norm_;
  const Weight* key_norm_;
  Projection in_;
  Projection out_;
  PendingRows queries_, keys_, values_;
};

}  // namespace

std::unique_ptr<LayerPart> make_attention(const Runtime& runtime, int layer,
                                          const LayerState& state) {
  return std::make_unique<Attention>(runtime, layer, state);
}

void prepare_rope(Workspace& work) {
  Runtime& runtime = work.runtime;
  const std::span<const float> frequencies = runtime.weights.at(kRopeName).view.floats();
  const std::size_t pairs = frequencies.size();
  float* angles = work.angles.reserve(runtime.rows * 2 * pairs);
  runtime.for_rows(Role::kAttn, OpKind::kRope, 2 * pairs, [&](std::size_t row) {
    float* cosines = angles + row * 2 * pairs;
    rope_angles(runtime.position_of(row), frequencies, runtime.plan.model.attention.rope_gain,
                cosines, cosines + pairs);
  });
}

}  // namespace plangate
