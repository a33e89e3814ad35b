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
  sequence_.assign(model_.tokens().begin(), model_.tokens().end());
  TokenChooser chooser(options);
  if (!chooser.done())
    sequence_.push_back(chooser.choose(first, first.best.size() - 1, sequence_.size()));
  while (!chooser.done()) {
    propose(options.max_tokens - chooser.tokens().size() - 1);
    verify(chooser);
  }
  return chooser.tokens();
}

void DraftLoop::propose(std::size_t depth) {
  const std::size_t known = sequence_.size();
  const std::size_t most_rows = std::min(settings_.verify_rows, model_.room());
  rows_ = {sequence_.back()};
  parents_ = {-1};
  std::vector<std::optional<Token>> runners_up;
  while (runners_up.size() < std::min(depth, settings_.k) && rows_.size() < most_rows) {
    const std::optional<Draft> draft = drafter_.next(sequence_, runners_up.size());
    if (!draft || draft->confidence < settings_.tau) break;
    parents_.push_back(static_cast<std::int32_t>(runners_up.size()));
    rows_.push_back(draft->token);
    sequence_.push_back(draft->token);
    runners_up.push_back(draft->runner_up);
  }
  sequence_.resize(known);
  chain_rows_ = rows_.size();
  if (settings_.tree != DraftTree::kLeaf) return;
  for (std::size_t parent = 0; parent < runners_up.size() && rows_.size() < most_rows; ++parent) {
    if (!runners_up[parent]) continue;
    parents_.push_back(static_cast<std::int32_t>(parent));
    rows_.push_back(runners_up[parent].value());
  }
}

// Each token is chosen from the logits of the row before it, just as in plain decoding. A draft
// only decides whether the next row has been computed already.
void DraftLoop::verify(TokenChooser& chooser) {
  const bool keep_logits =
      std::ranges::any_of(rows_, [&](Token token) { return chooser.needs_logits_after(token); });
  const bool plain = rows_.size() == 1;
  const Prediction prediction =
      plain ? model_.feed(rows_, keep_logits ? Want::kLastLogits : Want::kLastBest,
                          Phase::kGeneration)
            : model_.look(rows_, parents_, keep_logits);
  ++counts_.passes;
  counts_.drafted += chain_rows_ - 1;
  counts_.leaves += rows_.size() - chain_rows_;
  std::vector<std::size_t> path;
  for (std::size_t row = 0; row < rows_.size();) {
    path.push_back(row);
    sequence_.push_back(chooser.choose(prediction, row, sequence_.size()));
    ++counts_.tokens;
    if (chooser.done()) break;
    const auto parent = static_cast<std::int32_t>(row);
    while (row < rows_.size() && (parents_[row] != parent || rows_[row] != sequence_.back())) ++row;
    if (row < rows_.size()) ++(row < chain_rows_ ? counts_.accepted : counts_.accepted_leaves);
  }
  if (!plain) model_.commit(path);
}

}  // namespace plangate
