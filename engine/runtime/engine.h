// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "engine/plan/pack.h"
#include "engine/program/ledger.h"
#include "engine/runtime/drafting.h"
#include "engine/runtime/sequence_state.h"

namespace plangate {

struct HostKernels;

// A sequence's state, kept on the target. The engine that took it must outlive it.
struct Snapshot {
  std::size_t position = 0;
  std::vector<LayerState> layers;
};

// The model over a Target. The pack, the target and the pool must outlive it.
class Engine final : public Verifier, public DraftHead {
 public:
  // Holds sequences of up to `context` positions. Refuses a plan that the target cannot run.
  Engine(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context);
  Engine(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context,
         const HostKernels& kernels);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() override;

  Prediction feed(std::span<const Token> tokens, Want want) override;
  [[nodiscard]] std::size_t position() const override { return position_; }
  void reset() override { truncate(0); }
  [[nodiscard]] std::vector<StateArray> state() override;
  void observe(Observer observer) override;

  [[nodiscard]] std::size_t room() const override { return context_ - position_; }
  Prediction look(std::span<const Token> tokens, std::span<const std::int32_t> parents,
                  bool keep_logits) override;
  void commit(std::span<const std::size_t> path) override;

  // These require a plan whose drafter is mtp, and a sequence that has not been cut back or
  // restored.
  [[nodiscard]] std::vector<float> take_hidden() override;
  Output draft(std::span<const float> hidden, std::span<const Token> tokens,
               std::size_t position) override;

  [[nodiscard]] Snapshot snapshot();
  void restore(const Snapshot& snapshot);
  // Keeps the first `positions` tokens. Recurrent state cannot be cut back, so a model that has
  // any refuses all but 0 and the present position.
  void truncate(std::size_t positions);

  // What has run since the last call.
  [[nodiscard]] Ledger take_ledger();
  // Times every op from now until the next take_profile.
  void start_profile();
  [[nodiscard]] Profile take_profile();

 private:
  struct Model;

  std::unique_ptr<Model> model_;
  std::size_t context_;
  std::size_t position_ = 0;
};

}  // namespace plangate
