// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/model.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace plangate {

Engine::Model::Model(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context,
                     const HostKernels& kernels)
    : runtime(pack, target, pool, kernels),
      work(runtime),
      config(pack.plan.model),
      decoded_(pool.size()) {
  states = allocate_states(context);
  for (std::size_t layer = 0; layer < states.size(); ++layer)
    add_layer(config.layers[layer], states[layer]);
  if (!pack.plan.uses_draft_head()) return;
  const auto layer = static_cast<int>(states.size());
  add_layer(Mixer::kAttn, draft_state_.emplace(allocate_state(Mixer::kAttn, layer, context)));
  draft_in_.emplace(runtime, layer, Role::kDraftIn);
}

void Engine::Model::add_layer(Mixer mixer, const LayerState& state) {
  const auto layer = static_cast<int>(mixers_.size());
  mixers_.push_back(
      (mixer == Mixer::kAttn ? make_attention : make_delta_net)(runtime, layer, state));
  feed_forwards_.push_back(
      (config.has_experts(layer) ? make_experts : make_feed_forward)(runtime, layer));
}

LayerState Engine::Model::allocate_state(Mixer mixer, int layer, std::size_t positions) {
  const Role role = mixer == Mixer::kAttn ? Role::kAttn : Role::kGdn;
  const OpKind kind = mixer == Mixer::kAttn ? OpKind::kAttnStep : OpKind::kGdnStep;
  pg_op shape = make_op(kind, 0, Component::kDecode, role, layer);
  if (mixer == Mixer::kAttn) {
    set_shape(shape.attn, config.attention, runtime.plan.policy.kv,
              std::max<std::size_t>(positions, 1));
  } else {
    set_shape(shape.gdn, config.gdn);
  }
  return {runtime.executor(role, kind), shape};
}

std::vector<LayerState> Engine::Model::allocate_states(std::size_t positions) {
  std::vector<LayerState> fresh;
  fresh.reserve(config.layers.size());
  for (const Mixer mixer : config.layers)
    fresh.push_back(allocate_state(mixer, static_cast<int>(fresh.size()), positions));
  return fresh;
}

void Engine::Model::enter(std::size_t layer) {
  runtime.layer = static_cast<int>(layer);
  runtime.weights.make_resident(runtime.layer);
}

void Engine::Model::run_layers(std::span<const Token> tokens) {
  float* x = embed(tokens);
  prepare_rope(work);
  for (std::size_t layer = 0; layer < states.size(); ++layer) {
    enter(layer);
    mixers_[layer]->run(work, x);
    feed_forwards_[layer]->run(work, x);
  }
}

void Engine::Model::run_draft_layer(const float* hidden, std::span<const Token> tokens) {
  float* x = embed(tokens);
  prepare_rope(work);
  enter(states.size());
  const std::size_t width = config.hidden;
  float* normed = work.rows_of(0, width);
  float* joined = work.rows_of(1, 2 * width);
  const auto add_half = [&](std::string_view norm, const float* rows, float* to) {
    runtime.rms_norm(Role::kDraftIn, runtime.weights.at(layer_tensor(states.size(), norm)), rows,
                     normed, width);
    for (std::size_t row = 0; row < runtime.rows; ++row)
      std::copy_n(normed + row * width, width, to + row * 2 * width);
  };
  add_half(kDraftEmbeddingNorm, x, joined);
  add_half(kDraftHiddenNorm, hidden, joined + width);
  work.projector.project(draft_in_.value(), joined, {x});
  mixers_.back()->run(work, x);
  feed_forwards_.back()->run(work, x);
}

// The layers that are resident together share a submission for each kind of step.
void Engine::Model::commit(std::size_t position, std::span<const std::size_t> path) {
  runtime.set_rows(position, path.size());
  const std::size_t block = runtime.plan.layer_block;
  std::vector<pg_op> ops;
  for (std::size_t first = 0; first < states.size(); first += block) {
    for (const auto& [mixer, role] :
         {std::pair{Mixer::kAttn, Role::kAttn}, {Mixer::kGdn, Role::kGdn}}) {
      ops.clear();
      for (std::size_t layer = first; layer < std::min(first + block, states.size()); ++layer) {
        if (config.layers[layer] != mixer) continue;
        runtime.layer = static_cast<int>(layer);
        if (mixer == Mixer::kGdn) enter(layer);
        ops.push_back(mixers_[layer]->commit_op(runtime, path).value());
      }
      if (!ops.empty())
        runtime.submit(*states[ops.front().layer].owner, role, ops,
                       std::vector<std::size_t>(ops.size()));
    }
  }
}

float* Engine::Model::embed(std::span<const Token> tokens) {
  runtime.layer = kNoLayer;
  work.projector.discard();
  float* x = stream.reserve(tokens.size() * config.hidden);
  {
    const Runtime::Timed timed(runtime, Role::kEmbed, OpKind::kEmbed);
    const MatrixView& table = runtime.weights.at(kEmbeddingName).view;
    runtime.pool.for_each(tokens.size(), [&](std::size_t row, std::size_t thread) {
      get_floats(table, tokens[row], {x + row * config.hidden, config.hidden}, decoded_[thread]);
    });
  }
  runtime.trace(Role::kEmbed, OpKind::kEmbed, "", x, config.hidden);
  if (!config.hadamard.embedding) return x;
  runtime.for_rows(Role::kEmbed, OpKind::kHadamard, config.hidden, [&](std::size_t row) {
    float* values = x + row * config.hidden;
    runtime.kernels.hadamard(values, config.hidden, config.hadamard.block);
    runtime.kernels.multiply(values, embedding_signs_->floats(), values, config.hidden);
  });
  runtime.trace(Role::kEmbed, OpKind::kHadamard, "", x, config.hidden);
  return x;
}

const float* Engine::Model::run_head(const Weight& norm, std::size_t count,
                                     std::size_t first_output, bool keep_logits) {
  const std::size_t skipped = runtime.rows - count;
  runtime.set_rows(runtime.first_position + skipped, count);
  runtime.layer = kNoLayer;
  runtime.weights.make_resident(kNoLayer);
  float* normed = work.rows_of(0, config.hidden);
  runtime.rms_norm(Role::kHead, norm, stream.data() + skipped * config.hidden, normed,
                   config.hidden);
  work.projector.predict(runtime.weights.at(head_name(config)), normed,
                         logits.data() + first_output * config.vocabulary, keep_logits,
                         best.data() + first_output);
  return normed;
}

void Engine::Model::keep_hidden(std::size_t row) {
  if (!draft_in_) return;
  const std::size_t at = untaken_hidden.size();
  untaken_hidden.resize(at + config.hidden);
  runtime.kernels.rms_norm(stream.data() + row * config.hidden, final_norm.floats(),
                           config.norm_epsilon, &untaken_hidden[at], config.hidden);
}

}  // namespace plangate
