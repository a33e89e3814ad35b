// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/runtime/sequence.h"

namespace plangate {

// One sequence's share of a step.
struct Feed {
  Sequence* sequence;
  std::span<const Token> tokens;
  Want want;
  Phase phase = Phase::kPrompt;
  // If given, this is a look: see Verifier. It must fit a decode pass.
  std::span<const std::int32_t> parents;
};

// The weights, the program and the target, which any number of sequences share. It is for one
// thread at a time. The pack, the target and the pool must outlive it.
class Model {
 public:
  // Refuses a plan that the target cannot run.
  Model(const Pack& pack, Target& target, ThreadPool& pool, const HostKernels& kernels)
      : plan_(pack.plan), runtime_(pack, target, pool, kernels) {}
  Model(const Pack& pack, Target& target, ThreadPool& pool)
      : Model(pack, target, pool, host_kernels(target.host_isa())) {}
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // Runs the rows of several sequences together, in as few passes over the weights as the plan
  // allows, and gives a prediction for each feed. Each sequence gets the bits that it would get
  // alone. A step that is refused before it starts changes nothing. If the target fails, every
  // sequence whose rows had begun is spoilt, and the others are as they were.
  std::span<const Prediction> step(std::span<const Feed> given);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const Program& program(Phase phase = Phase::kGeneration) const {
    return runtime_.program(phase);
  }

  // What has run since the last call.
  [[nodiscard]] Ledger take_ledger();
  // Times every op from now until the next take_profile.
  void start_profile() { runtime_.profile.emplace(); }
  [[nodiscard]] Profile take_profile();

 private:
  friend class Sequence;

  // What is left of a feed.
  struct Waiting {
    const Feed* feed;
    std::size_t done = 0;
  };

  void check(std::span<const Feed> feeds) const;
  [[nodiscard]] std::span<const Feed> hold(std::span<const Feed> given);
  void run_waiting(Phase phase, std::size_t first_output);
  void keep_hidden();
  DraftHead::Output draft(SequenceData& sequence, std::span<const float> hidden,
                          std::span<const Token> tokens, std::size_t position);

  const Plan& plan_;
  Runtime runtime_;
  Scratch<float> logits_;
  Scratch<Token> best_;
  std::vector<Prediction> predictions_;
  std::vector<Feed> held_feeds_;
  std::vector<Token> held_tokens_;
  std::vector<Waiting> waiting_;
  std::vector<const Feed*> feed_of_row_;  // In the pass in hand.
  std::vector<std::size_t> head_rows_;
};

}  // namespace plangate
