// SPDX-License-Identifier: Apache-2.0
// The engine's layers and buffers, and the passes through them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/container/tiles.h"
#include "engine/runtime/engine.h"
#include "engine/runtime/layer.h"

namespace plangate {

struct Engine::Model {
  Model(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context,
        const HostKernels& kernels);

  [[nodiscard]] std::vector<LayerState> allocate_states(std::size_t positions);
  // These two work on the rows in hand, and leave their output in `stream`.
  void run_layers(std::span<const Token> tokens);
  void run_draft_layer(const float* hidden, std::span<const Token> tokens);
  // Applies the rows of the last look to every layer's state.
  void commit(std::size_t position, std::span<const std::size_t> path);
  // Predicts from the last `count` rows of the pass, into rows from `first_output` of the results.
  // Gives their normed states.
  const float* run_head(const Weight& norm, std::size_t count, std::size_t first_output,
                        bool keep_logits);
  // Keeps a row of `stream` for the draft head, if that is in use.
  void keep_hidden(std::size_t row);

  Runtime runtime;
  Workspace work;
  const ModelConfig& config;
  const Weight& final_norm = runtime.weights.at(kFinalNormName);
  std::vector<LayerState> states;
  Scratch<float> stream;
  Scratch<float> logits;
  Scratch<Token> best;
  std::vector<float> untaken_hidden;
  std::vector<float> draft_hidden;

 private:
  [[nodiscard]] LayerState allocate_state(Mixer mixer, int layer, std::size_t positions);
  void add_layer(Mixer mixer, const LayerState& state);
  float* embed(std::span<const Token> tokens);
  void enter(std::size_t layer);

  const Weight* embedding_signs_ = runtime.weights.find(signs_name(config.hidden));
  std::vector<CodeRow> decoded_;
  std::optional<LayerState> draft_state_;
  std::optional<Projection> draft_in_;
  // The draft head's are the last, if it is in use.
  std::vector<std::unique_ptr<LayerPart>> mixers_;
  std::vector<std::unique_ptr<LayerPart>> feed_forwards_;
};

}  // namespace plangate
