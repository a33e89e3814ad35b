// SPDX-License-Identifier: Apache-2.0
// A mixture of experts. Each expert gets one launch for all the rows that chose it, and all experts
// share one submission on the way in and one on the way out.
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/runtime/layer.h"

namespace plangate {
namespace {

class Experts final : public LayerPart {
 public:
  Experts(const Runtime& runtime, int layer)
      : config_(runtime.plan.model.moe),
        hidden_(runtime.plan.model.hidden),
        per_row_(config_.active + (has_shared() ? 1 : 0)),
        norm_(runtime.weights.at(layer_tensor(layer, "post_attention_layernorm.weight"))),
        router_(runtime, layer, Role::kRouter) {
    for (std::size_t i = 0; i < config_.experts + (has_shared() ? 1 : 0); ++i) {
      experts_.push_back({fmt::format("expert {}", i),
                          {runtime, layer, Role::kExpertIn, i},
                          {runtime, layer, Role::kExpertOut, i},
                          i < config_.experts ? config_.width : config_.shared_width});
    }
  }

  void run(Workspace& work, float* x) override {
    Runtime& runtime = work.runtime;
    float* normed = work.rows_of(0, hidden_);
    float* weights = work.rows_of(1, per_row_);
    runtime.rms_norm(Role::kRouter, norm_, x, normed, hidden_);
    choose(work, normed, weights);
    assign_slots(runtime.rows);

    const std::size_t inner = config_.active * config_.width + config_.shared_width;
    float* gates = work.rows_of(2, inner);
    float* ups = work.rows_of(3, inner);
    // By slot: first each expert's input, then its output.
    float* slots = work.rows_of(4, per_row_ * hidden_);
    Projector& projector = work.projector;
    for_each_used(runtime, [&](const Expert& expert, std::size_t at) {
      float* input = slots + expert.first_slot * hidden_;
      for (std::size_t i = 0; i < expert.rows; ++i)
        std::copy_n(normed + row_of_slot_[expert.first_slot + i] * hidden_, hidden_,
                    input + i * hidden_);
      projector.queue(expert.in, input, {gates + at, ups + at});
    });
    projector.submit(Role::kExpertIn);
    for_each_used(runtime, [&](const Expert& expert, std::size_t at) {
      projector.finish(expert.in, {gates + at, ups + at});
      runtime.silu_gate(Role::kExpertOut, gates + at, ups + at, expert.width);
      projector.queue(expert.out, ups + at, {slots + expert.first_slot * hidden_});
    });
    projector.submit(Role::kExpertOut);
    for_each_used(runtime, [&](const Expert& expert, std::size_t /*at*/) {
      projector.finish(expert.out, {slots + expert.first_slot * hidden_});
    });

    runtime.for_rows(Role::kExpertOut, OpKind::kMix, per_row_ * hidden_, [&](std::size_t row) {
      float* sum = normed + row * hidden_;
      std::fill_n(sum, hidden_, 0.0F);
      for (std::size_t i = row * per_row_; i < (row + 1) * per_row_; ++i)
        runtime.kernels.accumulate(weights[i], slots + slot_of_choice_[i] * hidden_, sum, hidden_);
    });
    runtime.trace(Role::kExpertOut, OpKind::kMix, "", normed, hidden_);
    runtime.add_residual(Role::kExpertOut, x, normed);
  }

 private:
  struct Expert {
    std::string label;
    Projection in;
    Projection out;
    std::size_t width;
    std::size_t first_slot = 0;
    std::size_t rows = 0;
  };

  [[nodiscard]] bool has_shared() const { return config_.shared_width != 0; }

  // Fills chosen_ and `weights`, both [rows][per_row_], with the shared expert last.
  void choose(Workspace& work, const float* normed, float* weights) {
    Runtime& runtime = work.runtime;
    const std::size_t experts = config_.experts;
    float* logits = work.rows_of(2, experts);
    float* shared_logits = work.rows_of(3, 1);
    float* scratch = work.rows_of(4, experts);
    work.projector.project(router_, normed, {logits, shared_logits});
    chosen_.assign(runtime.rows * per_row_, experts);
    runtime.for_rows(Role::kRouter, OpKind::kRoute, experts, [&](std::size_t row) {
      float* own = weights + row * per_row_;
      runtime.kernels.route(logits + row * experts, {experts, config_.active, config_.normalise},
                            scratch + row * experts, &chosen_[row * per_row_], own);
      const float one = 1;
      if (has_shared())
        runtime.kernels.sigmoid_gate(shared_logits + row, &one, own + config_.active, 1);
    });
    if (!runtime.observer) return;
    const std::vector<float> numbers(chosen_.begin(), chosen_.end());
    runtime.trace(Role::kRouter, OpKind::kRoute, "experts", numbers.data(), per_row_);
    runtime.trace(Role::kRouter, OpKind::kRoute, "weights", weights, per_row_);
  }

  // Gives each choice a slot, so that an expert's rows lie together.
  void assign_slots(std::size_t rows) {
    for (Expert& expert : experts_) expert.rows = 0;
    for (const std::uint32_t expert : chosen_) ++experts_[expert].rows;
    std::size_t next = 0;
    for (Expert& expert : experts_) {
      expert.first_slot = next;
      next += std::exchange(expert.rows, 0);
    }
    row_of_slot_.resize(rows * per_row_);
    slot_of_choice_.resize(rows * per_row_);
    for (std::size_t i = 0; i < chosen_.size(); ++i) {
      Expert& expert = experts_[chosen_[i]];
      slot_of_choice_[i] = expert.first_slot + expert.rows++;
      row_of_slot_[slot_of_choice_[i]] = i / per_row_;
    }
  }

  // Calls body(expert, where its inner values start), with only that expert's rows in hand.
  template <class Body>
  void for_each_used(Runtime& runtime, const Body& body) const {
    for (const Expert& expert : experts_) {
      if (expert.rows == 0) continue;
      const Runtime::Subset subset(runtime, expert.label,
                                   std::span(row_of_slot_).subspan(expert.first_slot, expert.rows));
      body(expert, expert.first_slot * config_.width);
    }
  }

  const MoeConfig& config_;
  std::size_t hidden_;
  std::size_t per_row_;
  const Weight& norm_;
  Projection router_;
  std::vector<Expert> experts_;
  std::vector<std::uint32_t> chosen_;
  std::vector<std::uint32_t> row_of_slot_;
  std::vector<std::uint32_t> slot_of_choice_;
};

}  // namespace

std::unique_ptr<LayerPart> make_experts(const Runtime& runtime, int layer) {
  return std::make_unique<Experts>(runtime, layer);
}

}  // namespace plangate
