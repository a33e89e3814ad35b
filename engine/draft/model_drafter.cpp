// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/draft/drafter.h"
#include "engine/runtime/sequence.h"

namespace plangate {
namespace {

class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(Sequence& own, const Plan& plan, std::size_t vocabulary)
      : own_(own), plan_(plan), vocabulary_(std::min(vocabulary, plan.model.vocabulary)) {}

  void read(std::span<const Token> prompt) override {
    if (can_read(prompt)) catch_up(prompt, Want::kNothing, Phase::kPrompt);
  }

  std::optional<Draft> next(std::span<const Token> sequence, std::size_t depth) override {
    if (!can_read(sequence)) return std::nullopt;
    if (depth == 0 || !is_recurrent())
      return from_last_row(catch_up(sequence, Want::kLastLogits, Phase::kGeneration));
    // A recurrent state cannot be cut back, so drafts never enter it.
    if (depth > plan_.policy.decode_rows) return std::nullopt;
    std::vector<std::int32_t> parents(depth);
    std::iota(parents.begin(), parents.end(), -1);
    return from_last_row(own_.look(sequence.last(depth), parents, true));
  }

 private:
  [[nodiscard]] bool is_recurrent() const { return plan_.model.has(Mixer::kGdn); }

  [[nodiscard]] bool can_read(std::span<const Token> sequence) const {
    return !sequence.empty() && sequence.size() <= own_.position() + own_.room() &&
           std::ranges::max(sequence) < plan_.model.vocabulary;
  }

  Prediction catch_up(std::span<const Token> sequence, Want want, Phase phase) {
    const auto before_last = sequence.first(sequence.size() - 1);
    const std::size_t shared =
        std::ranges::mismatch(before_last, own_.tokens()).in1 - before_last.begin();
    if (const std::size_t stale = own_.position() - shared; stale != 0)
      is_recurrent() || stale > kMaxDecodeRows ? own_.reset() : own_.truncate(shared);
    return own_.feed(sequence.subspan(own_.position()), want, phase);
  }

  [[nodiscard]] std::optional<Draft> from_last_row(const Prediction& prediction) const {
    return likeliest(prediction.logits.last(plan_.model.vocabulary).first(vocabulary_));
  }

  Sequence& own_;
  const Plan& plan_;
  std::size_t vocabulary_;
};

}  // namespace

std::unique_ptr<Drafter> model_drafter(Sequence& own, const Plan& plan, std::size_t vocabulary) {
  return std::make_unique<ModelDrafter>(own, plan, vocabulary);
}

}  // namespace plangate
