// SPDX-License-Identifier: Apache-2.0
#include "engine/model/engine.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/container/tiles.h"
#include "engine/model/layer.h"
#include "engine/model/routes.h"

namespace plangate {

struct Engine::Model {
  Model(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context,
        const HostKernels& kernels)
      : runtime(pack, target, pool, kernels),
        work(runtime),
        config(pack.plan.model),
        decoded(pool.size()) {
    states = allocate_states(context);
    for (int layer = 0; layer < static_cast<int>(states.size()); ++layer) {
      mixers.push_back((config.layers[layer] == Mixer::kAttn ? make_attention : make_delta_net)(
          runtime, layer, states[layer]));
      feed_forwards.push_back(
          (config.has_experts(layer) ? make_experts : make_feed_forward)(runtime, layer));
    }
  }

  std::vector<LayerState> allocate_states(std::size_t positions) {
    std::vector<LayerState> fresh;
    for (const Mixer mixer : config.layers) {
      const Role role = mixer == Mixer::kAttn ? Role::kAttn : Role::kGdn;
      const OpKind kind = mixer == Mixer::kAttn ? OpKind::kAttnStep : OpKind::kGdnStep;
      pg_op shape = make_op(kind, 0, Component::kDecode, role, static_cast<int>(fresh.size()));
      if (mixer == Mixer::kAttn) {
        set_shape(shape.attn, config.attention, runtime.plan.policy.kv,
                  std::max<std::size_t>(positions, 1));
      } else {
        set_shape(shape.gdn, config.gdn);
      }
      fresh.emplace_back(runtime.executor(role, kind), shape);
    }
    return fresh;
  }

  // Leaves the last layer's output in `stream`.
  void run_layers(std::span<const Token> tokens, std::size_t position) {
    runtime.set_rows(position, tokens.size());
    runtime.layer = kNoLayer;
    work.projector.discard();
    float* x = stream.reserve(tokens.size() * config.hidden);
    embed(tokens, x);
    if (config.hadamard.embedding) rotate_back(x);
    prepare_rope(work);
    for (std::size_t layer = 0; layer < mixers.size(); ++layer) {
      runtime.layer = static_cast<int>(layer);
      runtime.weights.make_resident(runtime.layer);
      mixers[layer]->run(work, x);
      feed_forwards[layer]->run(work, x);
    }
  }

  void embed(std::span<const Token> tokens, float* x) {
    {
      const Runtime::Timed timed(runtime, Role::kEmbed, OpKind::kEmbed);
      const MatrixView& table = runtime.weights.at(kEmbeddingName).view;
      runtime.pool.for_each(tokens.size(), [&](std::size_t row, std::size_t thread) {
        get_floats(table, tokens[row], {x + row * config.hidden, config.hidden}, decoded[thread]);
      });
    }
    runtime.trace(Role::kEmbed, OpKind::kEmbed, "", x, config.hidden);
  }

  void rotate_back(float* x) {
    runtime.for_rows(Role::kEmbed, OpKind::kHadamard, config.hidden, [&](std::size_t row) {
      float* values = x + row * config.hidden;
      runtime.kernels.hadamard(values, config.hidden, config.hadamard.block);
      runtime.kernels.multiply(values, embedding_signs->floats(), values, config.hidden);
    });
    runtime.trace(Role::kEmbed, OpKind::kHadamard, "", x, config.hidden);
  }

  // Predicts from the last `count` rows of the pass, into rows from `first_output` of the results.
  void run_head(std::size_t count, std::size_t first_output, bool keep_logits) {
    const std::size_t skipped = runtime.rows - count;
    runtime.set_rows(runtime.first_position + skipped, count);
    runtime.layer = kNoLayer;
    runtime.weights.make_resident(kNoLayer);
    float* normed = work.rows_of(0, config.hidden);
    runtime.rms_norm(Role::kHead, runtime.weights.at(kFinalNormName),
                     stream.data() + skipped * config.hidden, normed, config.hidden);
    work.projector.predict(runtime.weights.at(head_name(config)), normed,
                           logits.data() + first_output * config.vocabulary, keep_logits,
                           best.data() + first_output);
  }

  Runtime runtime;
  Workspace work;
  const ModelConfig& config;
  const Weight* embedding_signs = runtime.weights.find(signs_name(config.hidden));
  std::vector<CodeRow> decoded;
  std::vector<LayerState> states;
  std::vector<std::unique_ptr<LayerPart>> mixers;
  std::vector<std::unique_ptr<LayerPart>> feed_forwards;
  Scratch<float> stream;
  Scratch<float> logits;
  Scratch<Token> best;
};

Engine::Engine(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context)
    : Engine(pack, target, pool, context, host_kernels(target.host_isa())) {}

Engine::Engine(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context,
               const HostKernels& kernels)
    : context_(context) {
  check_context(context, pack.plan.model.context);
  check_target_fits(pack.plan, target, context);
  model_ = std::make_unique<Model>(pack, target, pool, context, kernels);
}

Engine::~Engine() = default;

Prediction Engine::feed(std::span<const Token> tokens, Want want) {
  Model& model = *model_;
  const std::size_t words = model.config.vocabulary;
  check_tokens(tokens, words, position_, context_);
  const std::size_t outputs = want == Want::kAllLogits ? tokens.size()
                              : want == Want::kNothing ? 0
                                                       : 1;
  model.logits.reserve(outputs * words);
  model.best.reserve(outputs);

  const Policy& policy = model.runtime.plan.policy;
  for (std::size_t done = 0; done < tokens.size();) {
    const std::size_t left = tokens.size() - done;
    const std::size_t rows =
        left <= policy.decode_rows ? left : std::min(left, policy.prefill_rows);
    model.run_layers(tokens.subspan(done, rows), position_);
    if (want == Want::kAllLogits) {
      model.run_head(rows, done, true);
    } else if (outputs == 1 && rows == left) {
      model.run_head(1, 0, want == Want::kLastLogits);
    }
    position_ += rows;
    done += rows;
  }
  return {{model.logits.data(), want == Want::kLastBest ? 0 : outputs * words},
          {model.best.data(), outputs}};
}

std::vector<StateArray> Engine::state() {
  std::vector<StateArray> arrays;
  if (position_ == 0) return arrays;
  for (const LayerState& layer : model_->states) {
    pg_op step = layer.shape;
    sequence_of(step).buffer = layer.buffer.get();
    for (StateArray& array : read_state(*layer.owner, step, position_))
      arrays.push_back(std::move(array));
  }
  return arrays;
}

void Engine::observe(Observer observer) { model_->runtime.observer = std::move(observer); }

Snapshot Engine::snapshot() {
  Snapshot taken{position_, model_->allocate_states(position_)};
  for (std::size_t layer = 0; layer < taken.layers.size(); ++layer)
    taken.layers[layer].copy_from(model_->states[layer], position_);
  return taken;
}

void Engine::restore(const Snapshot& snapshot) {
  check_context(snapshot.position, context_);
  for (std::size_t layer = 0; layer < model_->states.size(); ++layer)
    model_->states[layer].copy_from(snapshot.layers.at(layer), snapshot.position);
  position_ = snapshot.position;
}

void Engine::truncate(std::size_t positions) {
  if (positions > position_) {
    refuse(Reason::kStateNotTruncatable,
           fmt::format("cannot keep {} positions of a sequence of {}", positions, position_),
           "give a position that has been reached");
  }
  if (positions != 0 && positions != position_ && model_->config.has(Mixer::kGdn)) {
    refuse(Reason::kStateNotTruncatable,
           fmt::format("recurrent state cannot be cut back from position {} to {}", position_,
                       positions),
           "take a snapshot at that position, and restore it");
  }
  position_ = positions;
}

Ledger Engine::take_ledger() { return std::exchange(model_->runtime.ledger, {}); }

void Engine::start_profile() { model_->runtime.profile.emplace(); }

Profile Engine::take_profile() {
  return std::exchange(model_->runtime.profile, std::nullopt).value_or(Profile());
}

}  // namespace plangate
