// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/model.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace plangate {
namespace {

std::size_t outputs_of(const Feed& feed) {
  return wants_every_row(feed.want) ? feed.tokens.size() : feed.want == Want::kNothing ? 0 : 1;
}

bool is_tree(std::span<const std::int32_t> parents) {
  for (std::size_t row = 0; row < parents.size(); ++row) {
    if (parents[row] < -1 || parents[row] >= static_cast<std::int32_t>(row)) return false;
  }
  return true;
}

}  // namespace

void Model::check(std::span<const Feed> feeds) const {
  for (const Feed& feed : feeds) {
    const Sequence& sequence = *feed.sequence;
    if (&sequence.owner_ != this || std::ranges::count(feeds, &sequence, &Feed::sequence) != 1) {
      refuse(Reason::kUsage, "a step has a sequence twice, or one of another model",
             "give each of this model's sequences at most once");
    }
    sequence.check_sound();
    check_tokens(feed.tokens, plan_.model.vocabulary, sequence.position(), sequence.context_);
    if (!feed.parents.empty() &&
        (feed.parents.size() != feed.tokens.size() || !is_tree(feed.parents) ||
         feed.tokens.size() > plan_.policy.decode_rows))
      throw std::logic_error(
          "a look needs an earlier parent for each row, and must fit a decode pass");
  }
}

// A caller's tokens may be the last step's results, or a sequence's own, which this step changes.
std::span<const Feed> Model::hold(std::span<const Feed> given) {
  held_tokens_.clear();
  for (const Feed& feed : given)
    held_tokens_.insert(held_tokens_.end(), feed.tokens.begin(), feed.tokens.end());
  held_feeds_.assign(given.begin(), given.end());
  std::span<const Token> rest = held_tokens_;
  for (Feed& feed : held_feeds_) {
    feed.tokens = rest.first(feed.tokens.size());
    rest = rest.subspan(feed.tokens.size());
  }
  return held_feeds_;
}

std::span<const Prediction> Model::step(std::span<const Feed> given) {
  check(given);
  const std::span<const Feed> feeds = hold(given);
  const std::size_t words = plan_.model.vocabulary;
  std::size_t outputs = 0;
  for (const Feed& feed : feeds) outputs += outputs_of(feed);
  logits_.reserve(outputs * words);
  best_.reserve(outputs);
  predictions_.resize(feeds.size());

  // Rows share a pass unless their phases read different weights.
  outputs = 0;
  for (const Phase phase : {Phase::kGeneration, Phase::kPrompt}) {
    const std::size_t first_output = outputs;
    waiting_.clear();
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      const Feed& feed = feeds[i];
      if ((plan_.components_differ() ? feed.phase : Phase::kGeneration) != phase) continue;
      waiting_.push_back({&feed});
      const std::size_t own = outputs_of(feed);
      predictions_[i] = {
          {logits_.data() + outputs * words, wants_logits(feed.want) ? own * words : 0},
          {best_.data() + outputs, own}};
      outputs += own;
    }
    run_waiting(phase, first_output);
  }

  for (const Feed& feed : feeds) {
    Sequence& sequence = *feed.sequence;
    std::vector<Token>& tokens = feed.parents.empty() ? sequence.tokens_ : sequence.looked_tokens_;
    tokens.insert(tokens.end(), feed.tokens.begin(), feed.tokens.end());
    sequence.looked_parents_.assign(feed.parents.begin(), feed.parents.end());
    sequence.spoilt_ = false;
  }
  return predictions_;
}

// Passes are filled in order, so the results of each feed lie together.
void Model::run_waiting(Phase phase, std::size_t first_output) {
  std::size_t left = 0;
  for (const Waiting& each : waiting_) left += each.feed->tokens.size();
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const std::size_t room = plan_.rows_of_next_pass(left, phase);
    bool keep_logits = false;
    runtime_.begin(phase);
    feed_of_row_.clear();
    head_rows_.clear();
    while (next != waiting_.end() && runtime_.rows() < room) {
      const Feed& feed = *next->feed;
      const std::size_t first = runtime_.rows();
      const std::size_t rest = feed.tokens.size() - next->done;
      // A look cannot be cut.
      const std::size_t rows = feed.parents.empty() ? std::min(rest, room - first) : rest;
      if (first != 0 && first + rows > room) break;
      Sequence& sequence = *feed.sequence;
      sequence.spoilt_ = true;
      sequence.looked_tokens_.clear();
      sequence.looked_hidden_.clear();
      runtime_.add_rows(sequence.data_, sequence.position() + next->done,
                        feed.tokens.subspan(next->done, rows), feed.parents);
      feed_of_row_.resize(first + rows, &feed);
      const std::size_t wanted = wants_every_row(feed.want) ? rows
                                 : rows == rest             ? outputs_of(feed)
                                                            : 0;
      for (std::size_t row = rows - wanted; row < rows; ++row) head_rows_.push_back(first + row);
      keep_logits |= wanted != 0 && wants_logits(feed.want);
      next->done += rows;
      if (rows == rest) ++next;
    }
    left -= runtime_.rows();
    runtime_.run(Routine::kLayers,
                 {head_rows_, logits_.data() + first_output * plan_.model.vocabulary,
                  best_.data() + first_output, keep_logits});
    if (plan_.uses_draft_head()) keep_hidden();
    first_output += head_rows_.size();
  }
}

void Model::keep_hidden() {
  const std::size_t width = plan_.model.hidden;
  for (std::size_t row = 0; row < feed_of_row_.size(); ++row) {
    const Feed& feed = *feed_of_row_[row];
    std::vector<float>& kept =
        feed.parents.empty() ? feed.sequence->untaken_hidden_ : feed.sequence->looked_hidden_;
    const std::span<const float> own = runtime_.stream().subspan(row * width, width);
    kept.insert(kept.end(), own.begin(), own.end());
  }
}

DraftHead::Output Model::draft(SequenceData& sequence, std::span<const float> hidden,
                               std::span<const Token> tokens, std::size_t position) {
  for (std::size_t done = 0; done < tokens.size(); done += runtime_.rows()) {
    runtime_.begin(Phase::kGeneration);
    runtime_.add_rows(
        sequence, position + done,
        tokens.subspan(done, plan_.rows_of_next_pass(tokens.size() - done, Phase::kGeneration)));
    head_rows_.assign(done + runtime_.rows() == tokens.size() ? 1 : 0, runtime_.rows() - 1);
    runtime_.run(Routine::kDraft,
                 {head_rows_, logits_.reserve(plan_.model.vocabulary), best_.reserve(1), true},
                 &hidden[done * plan_.model.hidden]);
  }
  return {{logits_.data(), plan_.model.vocabulary}, runtime_.stream().last(plan_.model.hidden)};
}

Ledger Model::take_ledger() { return std::exchange(runtime_.ledger, {}); }

Profile Model::take_profile() {
  return std::exchange(runtime_.profile, std::nullopt).value_or(Profile());
}

}  // namespace plangate
