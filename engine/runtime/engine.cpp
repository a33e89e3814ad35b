// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/engine.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/runtime/model.h"
#include "engine/runtime/routes.h"

namespace plangate {
namespace {

std::size_t rows_of_next_pass(const Policy& policy, std::size_t left) {
  return left <= policy.decode_rows ? left : std::min(left, policy.prefill_rows);
}

}  // namespace

Engine::Engine(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context)
    : Engine(pack, target, pool, context, host_kernels(target.host_isa())) {}

Engine::Engine(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context,
               const HostKernels& kernels)
    : context_(context) {
  check_context(context, pack.plan.model.context);
  check_drafter(pack.plan);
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
    const std::size_t rows = rows_of_next_pass(policy, left);
    model.runtime.set_rows(position_, rows);
    model.run_layers(tokens.subspan(done, rows));
    for (std::size_t row = 0; row < rows; ++row) model.keep_hidden(row);
    if (want == Want::kAllLogits) {
      model.run_head(model.final_norm, rows, done, true);
    } else if (outputs == 1 && rows == left) {
      model.run_head(model.final_norm, 1, 0, want == Want::kLastLogits);
    }
    position_ += rows;
    done += rows;
  }
  return {{model.logits.data(), want == Want::kLastBest ? 0 : outputs * words},
          {model.best.data(), outputs}};
}

Prediction Engine::look(std::span<const Token> tokens, std::span<const std::int32_t> parents,
                        bool keep_logits) {
  Model& model = *model_;
  const std::size_t words = model.config.vocabulary;
  const std::size_t rows = tokens.size();
  check_tokens(tokens, words, position_, context_);
  if (parents.size() != rows || rows > model.runtime.plan.policy.decode_rows)
    throw std::logic_error("a look needs a parent for each row, and must fit a decode pass");
  model.logits.reserve(rows * words);
  model.best.reserve(rows);
  model.runtime.set_tree(position_, parents);
  model.run_layers(tokens);
  model.run_head(model.final_norm, rows, 0, keep_logits);
  return {{model.logits.data(), keep_logits ? rows * words : 0}, {model.best.data(), rows}};
}

void Engine::commit(std::span<const std::size_t> path) {
  model_->commit(position_, path);
  for (const std::size_t row : path) model_->keep_hidden(row);
  position_ += path.size();
}

std::vector<float> Engine::take_hidden() { return std::exchange(model_->untaken_hidden, {}); }

DraftHead::Output Engine::draft(std::span<const float> hidden, std::span<const Token> tokens,
                                std::size_t position) {
  Model& model = *model_;
  const ModelConfig& config = model.config;
  check_tokens(tokens, config.vocabulary, position, context_);
  if (!model.runtime.plan.uses_draft_head() || hidden.size() != tokens.size() * config.hidden)
    throw std::logic_error(
        "a draft needs the plan's drafter to be mtp, and a state for each token");
  for (std::size_t done = 0; done < tokens.size(); done += model.runtime.rows) {
    model.runtime.set_rows(position + done,
                           rows_of_next_pass(model.runtime.plan.policy, tokens.size() - done));
    model.run_draft_layer(&hidden[done * config.hidden], tokens.subspan(done, model.runtime.rows));
  }
  model.logits.reserve(config.vocabulary);
  model.best.reserve(1);
  const Weight& norm = model.runtime.weights.at(layer_tensor(config.layers.size(), kDraftNorm));
  const float* normed = model.run_head(norm, 1, 0, true);
  model.draft_hidden.assign(normed, normed + config.hidden);
  return {{model.logits.data(), config.vocabulary}, model.draft_hidden};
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
  model_->untaken_hidden.clear();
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
  if (positions != position_) model_->untaken_hidden.clear();
  position_ = positions;
}

Ledger Engine::take_ledger() { return std::exchange(model_->runtime.ledger, {}); }

void Engine::start_profile() { model_->runtime.profile.emplace(); }

Profile Engine::take_profile() {
  return std::exchange(model_->runtime.profile, std::nullopt).value_or(Profile());
}

}  // namespace plangate
