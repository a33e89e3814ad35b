// SPDX-License-Identifier: Apache-2.0
#include "engine/draft/draft_loop.h"

#include <algorithm>
#include <optional>

namespace plangate {
namespace {

double share(std::size_t part, std::size_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

double DraftCounts::acceptance() const { return share(accepted, drafted); }

double DraftCounts::passes_per_token() const { return share(passes, tokens); }

Json DraftCounts::to_json() const {
  return Json::object({{"passes", passes},
                       {"tokens", tokens},
                       {"drafted", drafted},
                       {"accepted", accepted},
                       {"leaves", leaves},
                       {"accepted_leaves", accepted_leaves},
                       {"acceptance", acceptance()},
                       {"mean_accepted_length", share(tokens, passes)},
                       {"passes_per_token", passes_per_token()}});
}

std::vector<Token> DraftLoop::generate(std::span<const Token> prompt,
                                       const GenerateOptions& options) {
  const Prediction first = feed_prompt(model_, prompt, options);
  TokenChooser chooser(options);
  if (chooser.done()) return {};
  drafter_.read(model_.tokens());
  begin(first, chooser);
  RowChooser rows(options.max_tokens - 1);
  while (!chooser.done()) {
    const RowChooser::Choice most = limits(chooser, settings_.verify_rows);
    if (clock_) {
      rows.record(timed_pass(rows.choose(most.drafts + 1), chooser));
    } else {
      propose(most);
      verify(chooser);
    }
  }
  return chooser.tokens();
}

void DraftLoop::begin(const Prediction& prediction, TokenChooser& chooser) {
  sequence_.assign(model_.tokens().begin(), model_.tokens().end());
  sequence_.push_back(chooser.choose(prediction, prediction.best.size() - 1, sequence_.size()));
}

// With no room left, a plain pass is refused by name.
RowChooser::Choice DraftLoop::limits(const TokenChooser& chooser, std::size_t most_rows) const {
  const std::size_t rows = std::clamp<std::size_t>(model_.room(), 1, most_rows);
  return {rows, std::min({chooser.tokens_left() - 1, settings_.k, rows - 1})};
}

DraftLoop::Rows DraftLoop::next_rows(const TokenChooser& chooser, std::size_t most_rows) {
  propose(limits(chooser, std::min(most_rows, settings_.verify_rows)));
  return proposed(chooser);
}

RowChooser::Pass DraftLoop::timed_pass(const RowChooser::Choice& most, TokenChooser& chooser) {
  const DraftCounts before = counts_;
  const double start = clock_();
  const std::size_t asked = propose(most);
  const double proposed = clock_();
  verify(chooser);
  const std::size_t right =
      counts_.accepted - before.accepted + (rowless_draft_ == sequence_.back() ? 1 : 0);
  return {.rows = rows_.size(),
          .tokens = counts_.tokens - before.tokens,
          .asked = asked,
          .judged = rowless_draft_ ? 1 : std::min(right + 1, chain_rows_ - 1),
          .right = right,
          .drafter_seconds = proposed - start,
          .seconds = clock_() - proposed};
}

std::size_t DraftLoop::propose(const RowChooser::Choice& most) {
  const std::size_t known = sequence_.size();
  rows_ = {sequence_.back()};
  parents_ = {-1};
  rowless_draft_.reset();
  std::vector<std::optional<Token>> runners_up;
  std::size_t asked = 0;
  while (asked < most.drafts) {
    const std::optional<Draft> draft = drafter_.next(sequence_, asked++);
    if (!draft || draft->confidence < settings_.tau) break;
    if (rows_.size() == most.rows) {
      rowless_draft_ = draft->token;
      break;
    }
    parents_.push_back(static_cast<std::int32_t>(runners_up.size()));
    rows_.push_back(draft->token);
    sequence_.push_back(draft->token);
    runners_up.push_back(draft->runner_up);
  }
  sequence_.resize(known);
  chain_rows_ = rows_.size();
  if (settings_.tree != DraftTree::kLeaf) return asked;
  for (std::size_t parent = 0; parent < runners_up.size() && rows_.size() < most.rows; ++parent) {
    if (!runners_up[parent]) continue;
    parents_.push_back(static_cast<std::int32_t>(parent));
    rows_.push_back(runners_up[parent].value());
  }
  return asked;
}

DraftLoop::Rows DraftLoop::proposed(const TokenChooser& chooser) const {
  const bool keep_logits =
      std::ranges::any_of(rows_, [&](Token token) { return chooser.needs_logits_after(token); });
  if (rows_.size() == 1) return {rows_, {}, keep_logits ? Want::kLastLogits : Want::kLastBest};
  return {rows_, parents_, keep_logits ? Want::kAllLogits : Want::kAllBest};
}

void DraftLoop::verify(TokenChooser& chooser) {
  const Rows rows = proposed(chooser);
  accept(rows.parents.empty() ? model_.feed(rows.tokens, rows.want, Phase::kGeneration)
                              : model_.look(rows.tokens, rows.parents, wants_logits(rows.want)),
         chooser);
  commit();
}

// Each token is chosen from the logits of the row before it, just as in plain decoding. A draft
// only decides whether the next row has been computed already.
void DraftLoop::accept(const Prediction& prediction, TokenChooser& chooser) {
  ++counts_.passes;
  counts_.drafted += chain_rows_ - 1;
  counts_.leaves += rows_.size() - chain_rows_;
  path_.clear();
  for (std::size_t row = 0; row < rows_.size();) {
    path_.push_back(row);
    sequence_.push_back(chooser.choose(prediction, row, sequence_.size()));
    ++counts_.tokens;
    if (chooser.done()) break;
    const auto parent = static_cast<std::int32_t>(row);
    while (row < rows_.size() && (parents_[row] != parent || rows_[row] != sequence_.back())) ++row;
    if (row < rows_.size()) ++(row < chain_rows_ ? counts_.accepted : counts_.accepted_leaves);
  }
}

void DraftLoop::commit() {
  if (rows_.size() != 1) model_.commit(path_);
}

}  // namespace plangate
