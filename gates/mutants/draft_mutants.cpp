// SPDX-License-Identifier: Apache-2.0
// Faults of the draft head and of the int8 cache.
#include <memory>
#include <span>
#include <vector>

#include "engine/host/kernels.h"
#include "engine/plan/layer_spec.h"
#include "gates/mutants/catalogue.h"
#include "gates/mutants/tamperer.h"

namespace plangate::gates {
namespace {

// The rotation is its own inverse, so one more cancels the engine's.
template <bool OfQueries>
void rotation_cancelled(Tamperer& target, pg_op op) {
  if (op.kind != PG_ATTN_STEP || op.attn.kv_type != PG_KV_INT8 || op.attn.out == nullptr)
    return static_cast<void>(target.inner().submit(op));
  const std::size_t count = std::size_t{op.rows} * op.attn.heads * op.attn.head_dim;
  const auto rotate = [&](float* heads) {
    host_kernels(best_isa()).hadamard(heads, count, kv_rotation_block(op.attn.head_dim));
  };
  std::vector<float> own(op.attn.queries, op.attn.queries + count);
  if (OfQueries) rotate(own.data());
  op.attn.queries = own.data();
  target.inner().submit(op);
  if (!OfQueries) rotate(op.attn.out);
}

// Hands on the state from before the head's last norm, but for a scale that the next norm removes.
class NormSkipped final : public DraftHead {
 public:
  NormSkipped(DraftHead& inner, const Pack& pack)
      : inner_(inner),
        weights_(pack.container->at(layer_specs(pack.plan.model).back().tensor(Slot::kDraftNorm))
                     .view()
                     .floats()) {}

  std::vector<float> take_hidden() override { return inner_.take_hidden(); }
  Output draft(std::span<const float> hidden, std::span<const Token> tokens,
               std::size_t position) override {
    const Output output = inner_.draft(hidden, tokens, position);
    raw_.resize(weights_.size());
    for (std::size_t i = 0; i < raw_.size(); ++i) raw_[i] = output.hidden[i] / weights_[i];
    return {output.logits, raw_};
  }

 private:
  DraftHead& inner_;
  std::span<const float> weights_;
  std::vector<float> raw_;
};

}  // namespace

std::vector<Mutant> draft_mutants() {
  return {
      {"F18", "a", "the int8 cache's rotation is not undone",
       wrap_in<Tamperer, rotation_cancelled<false>>},
      {"F18", "b", "queries miss the int8 cache's rotation",
       wrap_in<Tamperer, rotation_cancelled<true>>},
      {.id = "F26",
       .fault = "later drafts get the state before its norm",
       .fixture = "tiny-mtp",
       .wrap_draft_head = [](DraftHead& head, const Pack& pack) -> std::unique_ptr<DraftHead> {
         return std::make_unique<NormSkipped>(head, pack);
       }},
  };
}

}  // namespace plangate::gates
