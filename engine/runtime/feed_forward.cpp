// SPDX-License-Identifier: Apache-2.0
#include <memory>

#include "engine/runtime/layer.h"

namespace plangate {
namespace {

class FeedForward final : public LayerPart {
 public:
  FeedForward(const Runtime& runtime, int layer)
      : norm_(runtime.weights.at(layer_tensor(layer, "post_attention_layernorm.weight"))),
        in_(runtime, layer, Role::kFfnIn),
        out_(runtime, layer, Role::kFfnOut) {}

  void run(Workspace& work, float* x) override {
    Runtime& runtime = work.runtime;
    const ModelConfig& model = runtime.plan.model;
    float* normed = work.rows_of(0, model.hidden);
    float* gate = work.rows_of(1, model.ffn);
    float* up = work.rows_of(2, model.ffn);

    runtime.rms_norm(Role::kFfnIn, norm_, x, normed, model.hidden);
    work.projector.project(in_, normed, {gate, up});
    runtime.silu_gate(Role::kFfnOut, gate, up, model.ffn);
    work.projector.project(out_, up, {normed});
    runtime.add_residual(Role::kFfnOut, x, normed);
  }

 private:
  const Weight& norm_;
  Projection in_;
  Projection out_;
};

}  // namespace

std::unique_ptr<LayerPart> make_feed_forward(const Runtime& runtime, int layer) {
  return std::make_unique<FeedForward>(runtime, layer);
}

}  // namespace plangate
