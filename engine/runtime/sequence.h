// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/runtime/drafting.h"
#include "engine/runtime/runtime.h"

namespace plangate {

class Model;

// A sequence's state, its drafter's included, kept on the target. Any sequence of the same model
// can be restored from it. The model must outlive it.
struct Snapshot {
  // Whether a sequence can go on from its first `positions` tokens, as after Sequence::truncate.
  [[nodiscard]] bool can_give(std::size_t positions) const;

  const Model* model = nullptr;
  std::vector<Token> tokens;
  std::vector<float> untaken_hidden;
  std::vector<LayerState> states;
  std::size_t reached = 0;
};

// One conversation's state. If a step or a copy fails half-way, everything but `reset` and
// `restore` is then refused as `sequence-spoilt`. The model must outlive it.
class Sequence : public Verifier, public DraftHead {
 public:
  // Holds up to `context` positions.
  Sequence(Model& model, std::size_t context);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;

  // Each of these two is a step of this sequence alone.
  Prediction feed(std::span<const Token> tokens, Want want, Phase phase = Phase::kPrompt) override;
  Prediction look(std::span<const Token> tokens, std::span<const std::int32_t> parents,
                  bool keep_logits) override;
  void commit(std::span<const std::size_t> path) override;

  [[nodiscard]] std::span<const Token> tokens() const override { return tokens_; }
  [[nodiscard]] std::size_t position() const override { return tokens_.size(); }
  [[nodiscard]] std::size_t room() const override { return context_ - position(); }
  void reset() override;
  [[nodiscard]] std::vector<StateArray> state() override;
  void observe(Observer observer) override { data_.observer = std::move(observer); }

  // These require a plan that uses a draft head.
  [[nodiscard]] std::vector<float> take_hidden() override;
  Output draft(std::span<const float> hidden, std::span<const Token> tokens,
               std::size_t position) override;

  [[nodiscard]] Snapshot snapshot();
  [[nodiscard]] std::size_t snapshot_bytes() const;
  void restore(const Snapshot& snapshot) { restore(snapshot, snapshot.tokens.size()); }
  // Requires that it can give that many positions.
  void restore(const Snapshot& snapshot, std::size_t positions);
  // Whether every layer keeps every position.
  [[nodiscard]] bool can_always_be_cut() const;
  // Keeps the first `positions` tokens. Where a state is not kept by position, it refuses all but
  // 0 and the present position. A window's cache reaches back at least 256 from the furthest
  // position written. A draft head's last row may keep a token that was cut, which can
  // change later drafts, and never the output.
  void truncate(std::size_t positions);

 private:
  friend class Model;

  void check_sound() const;
  void forget_after(std::size_t positions);
  void copy_states(const std::vector<LayerState>& to, const std::vector<LayerState>& from,
                   std::size_t positions, std::size_t untaken_floats) const;

  Model& owner_;
  std::size_t context_;
  SequenceData data_;
  std::vector<Token> tokens_;
  std::vector<float>
      untaken_hidden_;  // Of the last positions, which the draft head has yet to read.
  bool spoilt_ = false;

  // The last look, until the sequence changes.
  std::vector<Token> looked_tokens_;
  std::vector<std::int32_t> looked_parents_;
  std::vector<float> looked_hidden_;
};

}  // namespace plangate
