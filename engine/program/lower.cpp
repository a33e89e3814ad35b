// SPDX-License-Identifier: Apache-2.0
// The model's structure, as instructions. It reads in the order of docs/numerics.md.
#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/contract/contract.h"
#include "engine/plan/layer_spec.h"
#include "engine/plan/tensor_table.h"
#include "engine/program/builder.h"

namespace plangate {
namespace {

class Lowering {
 public:
  Lowering(const Plan& plan, Phase phase, const Reach& reach)
      : plan_(plan), out_(plan, phase, reach), stream_{kStreamBuffer, plan.model.hidden} {}

  // In the order of Routine.
  Program run() {
    const std::vector<LayerSpec> specs = layer_specs(plan_.model);
    embed();
    for (const LayerSpec& spec : specs) {
      if (!spec.in_draft_head) layer(spec);
    }
    last_norm(kFinalNormName);
    out_.predict();
    out_.end_routine();
    commit();
    out_.end_routine();
    if (plan_.uses_draft_head()) draft_head(specs.back());
    out_.end_routine();
    return out_.finish();
  }

 private:
  void embed() {
    out_.enter({});
    out_.add({OpKind::kEmbed, Role::kEmbed, {}, {out_.weight(kEmbeddingName)}, {stream_}});
    if (plan_.model.hadamard.embedding) {
      out_.add({OpKind::kHadamard,
                Role::kEmbed,
                {stream_},
                {out_.weight(signs_name(stream_.cols))},
                {stream_},
                {.block = plan_.model.hadamard.block, .signs_last = true}});
    }
    scale(Role::kEmbed, stream_, plan_.model.embedding_gain);
    if (plan_.model.learned_positions)
      out_.add({OpKind::kAddPosition,
                Role::kEmbed,
                {stream_},
                {out_.weight(kPositionsName)},
                {stream_}});
  }

  void layer(const LayerSpec& spec) {
    enter(spec);
    spec.mixer == Mixer::kAttn ? attention() : delta_net();
    spec.has_experts() ? experts() : feed_forward();
  }

  void attention() {
    const AttentionConfig& config = spec_->attention;
    const std::vector<Operand> in = project(Role::kAttnIn, {Slot::kQuery, Slot::kKey, Slot::kValue},
                                            norm(Role::kAttnIn, Slot::kMixerNorm, stream_));
    const auto half_of_each_head = [&](std::size_t half, std::string_view label) {
      std::vector<std::size_t> runs(config.heads);
      for (std::size_t head = 0; head < config.heads; ++head) runs[head] = 2 * head + half;
      return gather(Role::kAttn, {in[0]}, config.head_dim, runs, label);
    };
    const Operand queries = config.output_gate ? half_of_each_head(0, "queries") : in[0];
    const Operand gates = config.output_gate ? half_of_each_head(1, "gates") : Operand{};
    const Operand keys = in[1];
    const Operand values = in[2];
    if (config.qk_norm) {
      norm(Role::kAttn, Slot::kQueryNorm, queries, queries);
      norm(Role::kAttn, Slot::kKeyNorm, keys, keys);
    }
    rope(queries, "queries");
    rope(keys, "keys");
    scale(Role::kAttn, queries, config.query_gain);
    rotate_for_cache(queries, "queries");
    rotate_for_cache(keys, "keys");
    rotate_for_cache(values, "values");
    const Operand mixed = step({OpKind::kAttnStep,
                                spec_->attention_role(),
                                {queries, keys, values},
                                {},
                                {out_.floats(config.query_width())}});
    rotate_for_cache(mixed, "output");
    if (config.output_gate) gate(OpKind::kSigmoidGate, Role::kAttnOut, gates, mixed);
    finish(Role::kAttnOut, mixed, Slot::kMixerInnerNorm, Slot::kAttentionOut, Slot::kMixerOutNorm);
  }

  void delta_net() {
    const GdnConfig& config = spec_->gdn;
    const std::vector<Operand> in = project(
        Role::kGdnIn, {Slot::kDeltaIn, Slot::kDeltaGate, Slot::kDeltaDecay, Slot::kDeltaBeta},
        norm(Role::kGdnIn, Slot::kMixerNorm, stream_));
    Operand mixed = step(
        {OpKind::kGdnStep,
         Role::kGdn,
         {in[0], in[2], in[3]},
         {weight(Slot::kDeltaConv), weight(Slot::kDeltaDecayRate), weight(Slot::kDeltaDecayBias)},
         {out_.floats(config.value_width())}});
    norm(Role::kGdnOut, Slot::kDeltaNorm, mixed, mixed);
    gate(OpKind::kSiluGate, Role::kGdnOut, in[1], mixed);
    if (config.tiled_output) {
      std::vector<std::size_t> runs(config.value_heads);
      for (std::size_t head = 0; head < runs.size(); ++head) runs[config.tiled_slot(head)] = head;
      mixed = gather(Role::kGdnOut, {mixed}, config.value_dim, runs);
    }
    add_residual(Role::kGdnOut, project(Role::kGdnOut, {Slot::kDeltaOut}, mixed)[0]);
  }

  void feed_forward() {
    const Operand x = norm(Role::kFfnIn, Slot::kFeedForwardNorm, stream_);
    const std::vector<Operand> in = spec_->style.gated
                                        ? project(Role::kFfnIn, {Slot::kGate, Slot::kUp}, x)
                                        : project(Role::kFfnIn, {Slot::kUp}, x);
    finish(Role::kFfnOut, activate(Role::kFfnOut, in), Slot::kFeedForwardInnerNorm, Slot::kDown,
           Slot::kFeedForwardOutNorm);
  }

  // A block's last product, between the norms that its style has, and then the residual.
  void finish(Role role, Operand x, Slot inner_norm, Slot matrix, Slot output_norm) {
    if (spec_->style.inner_norms) norm(role, inner_norm, x, x);
    const Operand update = project(role, {matrix}, x)[0];
    if (spec_->style.output_norms) norm(role, output_norm, update, update);
    add_residual(role, update);
  }

  // Each expert gets one launch for all the rows that chose it, and all experts share one
  // submission on the way in and one on the way out.
  void experts() {
    const MoeConfig& moe = spec_->moe;
    const std::size_t shared = moe.shared_width != 0 ? 1 : 0;
    const Operand x = norm(Role::kRouter, Slot::kFeedForwardNorm, stream_);
    const std::vector<Operand> logits =
        shared != 0 ? project(Role::kRouter, {Slot::kRouter, Slot::kSharedExpertGate}, x)
                    : project(Role::kRouter, {Slot::kRouter}, x);
    std::vector<Operand> to_mix{out_.floats(moe.active + shared), out_.floats(moe.active + shared)};
    out_.append({OpKind::kRoute,
                 Role::kRouter,
                 logits,
                 {},
                 to_mix,
                 {.active = moe.active, .normalise = moe.normalise},
                 {{OpKind::kRoute, "experts", to_mix[0]}, {OpKind::kRoute, "weights", to_mix[1]}}});

    std::vector<std::vector<Operand>> inner;
    for (std::size_t expert = 0; expert < moe.experts + shared; ++expert) {
      enter(*spec_, expert);
      const Operand own = expert < moe.experts ? gather(Role::kExpertIn, {x}, x.cols, {0}) : x;
      inner.push_back(queue(Role::kExpertIn, {Slot::kGate, Slot::kUp}, own, expert));
    }
    out_.submit();
    for (std::size_t expert = 0; expert < inner.size(); ++expert) {
      enter(*spec_, expert);
      const Operand active = activate(Role::kExpertOut, inner[expert]);
      const Operand result = queue(Role::kExpertOut, {Slot::kDown}, active, expert)[0];
      // The routed experts all write to one buffer.
      if (expert == 0 || expert == moe.experts) to_mix.push_back(result);
    }
    out_.submit();
    enter(*spec_);
    add_residual(Role::kExpertOut,
                 out_.add({OpKind::kMix, Role::kExpertOut, to_mix, {}, {out_.floats(x.cols)}}));
  }

  void draft_head(const LayerSpec& spec) {
    embed();
    enter(spec);
    const std::vector halves{
        norm(Role::kDraftIn, Slot::kDraftEmbeddingNorm, stream_),
        norm(Role::kDraftIn, Slot::kDraftHiddenNorm, {kHiddenBuffer, stream_.cols})};
    out_.queue(Role::kDraftIn, std::vector{spec.tensor(Slot::kDraftJoin)},
               gather(Role::kDraftIn, halves, stream_.cols, {0, 1}), stream_);
    out_.submit();
    layer(spec);
    last_norm(spec.tensor(Slot::kDraftNorm));
    out_.predict();
  }

  // The layers that are resident together share a submission for each kind of step.
  void commit() {
    std::vector<Instruction> steps;
    for (const Instruction& instruction : out_.program.instructions) {
      if (!instruction.state) continue;
      Instruction& step = steps.emplace_back(instruction);
      step.outputs.clear();
      // A single step reads the kept rows where they are.
      if (!step.in_program()) step.inputs.clear();
      for (Operand& input : step.inputs) input = out_.floats(input.cols);
      step.taps.clear();
    }
    std::ranges::sort(steps, {}, [&](const Instruction& step) {
      return std::tuple{step.layer / plan_.layer_block, step.op, step.layer};
    });
    std::ranges::move(steps, std::back_inserter(out_.program.instructions));
  }

  // Every row takes the shared expert, so it needs no group.
  void enter(const LayerSpec& spec, std::optional<std::size_t> expert = {}) {
    spec_ = &spec;
    const bool routed = expert && *expert < spec.moe.experts;
    out_.enter({spec.index, expert ? fmt::format("expert {}", *expert) : "",
                routed ? expert : std::nullopt, routed ? spec.moe.active : 0});
  }

  [[nodiscard]] std::size_t weight(Slot slot) const { return out_.weight(spec_->tensor(slot)); }

  std::vector<Operand> queue(Role role, std::initializer_list<Slot> slots, Operand x,
                             std::optional<std::size_t> expert) {
    std::vector<std::string> matrices;
    for (const Slot slot : slots) matrices.push_back(spec_->tensor(slot, expert));
    return out_.queue(role, matrices, x);
  }

  std::vector<Operand> project(Role role, std::initializer_list<Slot> slots, Operand x) {
    std::vector<Operand> results = queue(role, slots, x, std::nullopt);
    out_.submit();
    return results;
  }

  Operand norm(Role role, Slot gains, Operand x, std::optional<Operand> into = {}) {
    return norm_by(role, spec_->tensor(gains), x, into ? *into : out_.floats(x.cols));
  }

  void last_norm(std::string_view gains) {
    out_.enter({});
    norm_by(Role::kHead, gains, stream_, stream_);
  }

  Operand norm_by(Role role, std::string_view gains, Operand x, Operand into) {
    const ModelConfig& model = plan_.model;
    std::vector weights{out_.weight(gains)};
    if (model.style.layer_norm) weights.push_back(out_.weight(bias_name(gains)));
    return out_.add(
        {model.style.norm_op(), role, {x}, weights, {into}, {.constant = model.norm_epsilon}},
        gains);
  }

  Operand gather(Role role, std::vector<Operand> inputs, std::size_t run,
                 const std::vector<std::size_t>& runs, std::string_view label = "") {
    return out_.add({OpKind::kGather,
                     role,
                     std::move(inputs),
                     {},
                     {out_.floats(run * runs.size())},
                     {.block = run, .runs = runs}},
                    label);
  }

  void rope(Operand heads, std::string_view label) {
    if (spec_->rope.empty()) return;
    out_.add({OpKind::kRope,
              Role::kAttn,
              {heads},
              {out_.weight(spec_->rope)},
              {heads},
              {.block = spec_->attention.head_dim, .constant = spec_->attention.rope_gain}},
             label);
  }

  // Into the int8 cache's basis, or back out of it.
  void rotate_for_cache(Operand heads, std::string_view label) {
    if (!plan_.policy.rotates_kv()) return;
    out_.add({OpKind::kHadamard,
              Role::kAttn,
              {heads},
              {},
              {heads},
              {.block = kv_rotation_block(spec_->attention.head_dim)}},
             label);
  }

  // Whole blocks, with room beside the window for a pass's rows, and for at least a block of them.
  [[nodiscard]] std::size_t ring() const {
    constexpr std::size_t kBlock = contract::kAttentionBlock;
    return spec_->window == 0
               ? 0
               : round_up(spec_->window + std::max(plan_.max_rows(), kBlock), kBlock);
  }

  Operand step(Instruction instruction) {
    instruction.state = out_.program.states.size();
    out_.program.states.push_back({instruction.op, instruction.role, spec_->index, Executor::kHost,
                                   spec_->in_draft_head, instruction.op == OpKind::kAttnStep,
                                   plan_.policy.kv, spec_->attention, spec_->gdn, spec_->window,
                                   ring()});
    const Operand result = out_.add(std::move(instruction));
    out_.program.states.back().executor = out_.program.instructions.back().executor;
    out_.program.states.back().in_program = out_.program.instructions.back().in_program();
    return result;
  }

  void gate(OpKind op, Role role, Operand gates, Operand x) {
    out_.add({op, role, {gates, x}, {}, {x}});
  }

  // In place of the last input.
  Operand activate(Role role, const std::vector<Operand>& inputs) {
    const LayerStyle& style = spec_->style;
    return out_.add({style.activation_op(),
                     role,
                     inputs,
                     {},
                     {inputs.back()},
                     {.activation = style.activation}});
  }

  void scale(Role role, Operand x, float gain) {
    if (gain != 1) out_.add({OpKind::kScale, role, {x}, {}, {x}, {.constant = gain}});
  }

  void add_residual(Role role, Operand update) {
    out_.add({OpKind::kAdd, role, {stream_, update}, {}, {stream_}}, "residual");
  }

  const Plan& plan_;
  ProgramBuilder out_;
  Operand stream_;
  const LayerSpec* spec_ = nullptr;
};

}  // namespace

Program lower(const Plan& plan, Phase phase, const Reach& reach) {
  return Lowering(plan, phase, reach).run();
}

}  // namespace plangate
