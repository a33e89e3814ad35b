// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "engine/runtime/layer.h"

namespace plangate {
namespace {

class DeltaNet final : public LayerPart {
 public:
  DeltaNet(const Runtime& runtime, int layer, const LayerState& state)
      : config_(runtime.plan.model.gdn),
        state_(state),
        norm_(runtime.weights.at(layer_tensor(layer, "input_layernorm.weight"))),
        conv_(runtime.weights.at(layer_tensor(layer, "linear_attn.conv1d.taps"))),
        decay_rate_(runtime.weights.at(layer_tensor(layer, "linear_attn.a"))),
        decay_bias_(runtime.weights.at(layer_tensor(layer, "linear_attn.dt_bias"))),
        head_norm_(runtime.weights.at(layer_tensor(layer, "linear_attn.norm.weight"))),
        in_(runtime, layer, Role::kGdnIn),
        out_(runtime, layer, Role::kGdnOut) {}

  void run(Workspace& work, float* x) override {
    Runtime& runtime = work.runtime;
    const std::size_t hidden = runtime.plan.model.hidden;
    const std::size_t width = config_.value_width();
    float* normed = work.rows_of(0, hidden);
    float* inputs = work.rows_of(1, config_.channels());
    float* gates = work.rows_of(2, width);
    float* mixed = work.rows_of(3, width);
    float* decay_in = work.rows_of(4, config_.value_heads);
    float* beta_in = work.rows_of(5, config_.value_heads);

    runtime.rms_norm(Role::kGdnIn, norm_, x, normed, hidden);
    work.projector.project(in_, normed, {inputs, gates, decay_in, beta_in});

    inputs_.keep(runtime, inputs, config_.channels());
    decay_in_.keep(runtime, decay_in, config_.value_heads);
    beta_in_.keep(runtime, beta_in, config_.value_heads);
    pg_op op = step(runtime, inputs, decay_in, beta_in);
    op.gdn.out = mixed;
    const std::size_t bytes = conv_.view.layout.bytes() + decay_rate_.view.layout.bytes() +
                              decay_bias_.view.layout.bytes();
    runtime.submit(*state_.owner, Role::kGdn, {&op, 1}, {&bytes, 1});
    runtime.trace(Role::kGdn, OpKind::kGdnStep, "", mixed, width);

    runtime.rms_norm(Role::kGdnOut, head_norm_, mixed, mixed, width);
    runtime.silu_gate(Role::kGdnOut, gates, mixed, width);
    if (config_.tiled_output) tile_heads(runtime, mixed, gates);
    work.projector.project(out_, config_.tiled_output ? gates : mixed, {normed});
    runtime.add_residual(Role::kGdnOut, x, normed);
  }

  std::optional<pg_op> commit_op(Runtime& runtime, std::span<const std::size_t> path) override {
    return step(runtime, inputs_.select(path), decay_in_.select(path), beta_in_.select(path));
  }

 private:
  pg_op step(const Runtime& runtime, const float* inputs, const float* decay_in,
             const float* beta_in) const {
    pg_op op = runtime.make(OpKind::kGdnStep, Role::kGdn);
    op.gdn = state_.shape.gdn;
    op.gdn.sequence = runtime.sequence(state_.buffer.get());
    op.gdn.conv = conv_.handle;
    op.gdn.decay_rate = decay_rate_.handle;
    op.gdn.decay_bias = decay_bias_.handle;
    op.gdn.inputs = inputs;
    op.gdn.decay_in = decay_in;
    op.gdn.beta_in = beta_in;
    return op;
  }

  void tile_heads(Runtime& runtime, const float* grouped, float* tiled) const {
    const std::size_t width = config_.value_width();
    const std::size_t dim = config_.value_dim;
    runtime.for_rows(Role::kGdnOut, OpKind::kSiluGate, width, [&](std::size_t row) {
      for (std::size_t head = 0; head < config_.value_heads; ++head) {
        std::copy_n(grouped + row * width + head * dim, dim,
                    tiled + row * width + config_.tiled_slot(head) * dim);
      }
    });
  }

  const GdnConfig& config_;
  const LayerState& state_;
  const Weight& norm_;
  const Weight& conv_;
  const Weight& decay_rate_;
  const Weight& decay_bias_;
  const Weight& head_norm_;
  Projection in_;
  Projection out_;
  PendingRows inputs_, decay_in_, beta_in_;
};

}  // namespace

std::unique_ptr<LayerPart> make_delta_net(const Runtime& runtime, int layer,
                                          const LayerState& state) {
  return std::make_unique<DeltaNet>(runtime, layer, state);
}

}  // namespace plangate
