// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/sequence.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "engine/runtime/model.h"

namespace plangate {

bool Snapshot::can_give(std::size_t positions) const {
  return positions == tokens.size() ||
         (positions < tokens.size() &&
          std::ranges::all_of(model->program().states, &StateSpec::by_position) &&
          std::ranges::all_of(
              states, [&](const LayerState& state) { return state.holds(positions, reached); }));
}

Sequence::Sequence(Model& model, std::size_t context) : owner_(model), context_(context) {
  check_context(context, model.plan().model.context);
  data_.states = model.runtime_.allocate_states(context);
  data_.kept.resize(data_.states.size());
}

void Sequence::check_sound() const {
  if (!spoilt_) return;
  refuse(
      Reason::kSequenceSpoilt,
      fmt::format("a call that began at position {} failed half-way through this sequence's state",
                  position()),
      "reset the sequence, or restore a snapshot");
}

Prediction Sequence::feed(std::span<const Token> tokens, Want want, Phase phase) {
  return owner_.step(std::array{Feed{this, tokens, want, phase}}).front();
}

Prediction Sequence::look(std::span<const Token> tokens, std::span<const std::int32_t> parents,
                          bool keep_logits) {
  if (parents.empty()) throw std::logic_error("a look needs a parent for each row");
  const Want want = keep_logits ? Want::kAllLogits : Want::kAllBest;
  return owner_.step(std::array{Feed{this, tokens, want, Phase::kGeneration, parents}}).front();
}

void Sequence::commit(std::span<const std::size_t> path) {
  check_sound();
  std::vector<Token> accepted;
  for (std::int32_t parent = -1; const std::size_t row : path) {
    if (row >= looked_tokens_.size() || looked_parents_[row] != parent)
      throw std::logic_error("a commit needs a path down from a root of the last look");
    accepted.push_back(looked_tokens_[row]);
    parent = static_cast<std::int32_t>(row);
  }
  looked_tokens_.clear();
  if (accepted.empty()) return;
  spoilt_ = true;
  for (auto& inputs : data_.kept) {
    for (SequenceData::Kept& kept : inputs) select_rows(kept.values.data(), kept.cols, path);
  }
  Runtime& runtime = owner_.runtime_;
  runtime.begin(Phase::kGeneration);
  runtime.add_rows(data_, position(), accepted);
  runtime.run(Routine::kCommit, {});
  const std::size_t width = looked_hidden_.size() / looked_parents_.size();
  select_rows(looked_hidden_.data(), width, path);
  untaken_hidden_.insert(untaken_hidden_.end(), looked_hidden_.data(),
                         looked_hidden_.data() + path.size() * width);
  tokens_.insert(tokens_.end(), accepted.begin(), accepted.end());
  spoilt_ = false;
}

void Sequence::reset() {
  spoilt_ = false;
  data_.reached = 0;
  tokens_.clear();
  untaken_hidden_.clear();
  looked_tokens_.clear();
}

std::vector<StateArray> Sequence::state() {
  check_sound();
  std::vector<StateArray> arrays;
  for (std::size_t i = 0; position() != 0 && i < data_.states.size(); ++i) {
    if (!owner_.program().states[i].in_draft_head)
      std::ranges::move(data_.states[i].read(position()), std::back_inserter(arrays));
  }
  return arrays;
}

std::vector<float> Sequence::take_hidden() {
  check_sound();
  return std::exchange(untaken_hidden_, {});
}

DraftHead::Output Sequence::draft(std::span<const float> hidden, std::span<const Token> tokens,
                                  std::size_t position) {
  check_sound();
  const Plan& plan = owner_.plan();
  check_tokens(tokens, plan.model.vocabulary, position, context_);
  if (!plan.uses_draft_head() || hidden.size() != tokens.size() * plan.model.hidden)
    throw std::logic_error(
        "a draft needs the plan to use a draft head, and a state for each token");
  spoilt_ = true;
  const Output output = owner_.draft(data_, hidden, tokens, position);
  spoilt_ = false;
  return output;
}

void Sequence::copy_states(const std::vector<LayerState>& to, const std::vector<LayerState>& from,
                           std::size_t positions, std::size_t untaken_floats) const {
  const std::size_t drafted = positions - untaken_floats / owner_.plan().model.hidden;
  for (std::size_t i = 0; i < to.size(); ++i)
    to[i].copy_from(from[i], owner_.program().states[i].in_draft_head ? drafted : positions);
}

Snapshot Sequence::snapshot() {
  check_sound();
  Snapshot taken{&owner_, tokens_, untaken_hidden_, owner_.runtime_.allocate_states(position()),
                 data_.reached};
  copy_states(taken.states, data_.states, position(), untaken_hidden_.size());
  return taken;
}

std::size_t Sequence::snapshot_bytes() const {
  std::size_t bytes = tokens_.size() * sizeof(Token) + untaken_hidden_.size() * sizeof(float);
  for (const StateSpec& spec : owner_.program().states)
    bytes += state_bytes(step_shape(spec, position()));
  return bytes;
}

bool Sequence::can_always_be_cut() const {
  return std::ranges::all_of(owner_.program().states, [](const StateSpec& spec) {
    return spec.by_position && spec.ring == 0;
  });
}

void Sequence::restore(const Snapshot& snapshot, std::size_t positions) {
  if (snapshot.model != &owner_)
    refuse(Reason::kUsage, "the snapshot is of another model",
           "restore it into a sequence of the model that it was taken from");
  check_context(positions, context_);
  spoilt_ = true;
  data_.reached = snapshot.reached;
  tokens_ = snapshot.tokens;
  untaken_hidden_ = snapshot.untaken_hidden;
  forget_after(positions);
  copy_states(data_.states, snapshot.states, positions, untaken_hidden_.size());
  spoilt_ = false;
}

void Sequence::truncate(std::size_t positions) {
  if (positions == 0) return reset();
  check_sound();
  if (positions == position()) return;
  if (positions > position()) {
    refuse(Reason::kStateNotTruncatable,
           fmt::format("cannot keep {} positions of a sequence of {}", positions, position()),
           "give a position that has been reached");
  }
  if (!std::ranges::all_of(owner_.program().states, &StateSpec::by_position)) {
    refuse(Reason::kStateNotTruncatable,
           fmt::format("recurrent state cannot be cut back from position {} to {}", position(),
                       positions),
           "take a snapshot at that position, and restore it");
  }
  if (!std::ranges::all_of(data_.states, [&](const LayerState& state) {
        return state.holds(positions, data_.reached);
      })) {
    refuse(Reason::kStateNotTruncatable,
           fmt::format("a window's cache has reached position {}, and no longer holds position {}",
                       data_.reached, positions),
           "take a snapshot at that position, and restore it");
  }
  forget_after(positions);
}

void Sequence::forget_after(std::size_t positions) {
  const std::size_t dropped = (position() - positions) * owner_.plan().model.hidden;
  untaken_hidden_.resize(untaken_hidden_.size() - std::min(dropped, untaken_hidden_.size()));
  tokens_.resize(positions);
  looked_tokens_.clear();
}

}  // namespace plangate
