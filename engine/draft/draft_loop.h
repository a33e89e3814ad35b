// SPDX-License-Identifier: Apache-2.0
// Speculative decoding. docs/drafting.md describes it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/base/json.h"
#include "engine/draft/drafter.h"
#include "engine/draft/row_chooser.h"
#include "engine/text/generate.h"

namespace plangate {

// With fixed rows, these are the same on every target. A turn's first token comes from its prompt,
// and is not counted.
struct DraftCounts {
  std::size_t passes = 0;
  std::size_t tokens = 0;
  std::size_t drafted = 0;  // In chains; leaves are apart.
  std::size_t accepted = 0;
  std::size_t leaves = 0;
  std::size_t accepted_leaves = 0;

  [[nodiscard]] double acceptance() const;
  [[nodiscard]] double passes_per_token() const;
  [[nodiscard]] Json to_json() const;
};

using Clock = std::function<double()>;  // In seconds.

class DraftLoop {
 public:
  // The model and the drafter must outlive it. With a clock, it chooses each pass's rows, up to the
  // settings'.
  DraftLoop(Verifier& model, Drafter& drafter, const Drafting& settings, Clock clock = {})
      : model_(model), drafter_(drafter), settings_(settings), clock_(std::move(clock)) {}

  // Gives the tokens that plangate::generate would, and leaves the same state. It continues
  // whatever the sequence has read.
  std::vector<Token> generate(std::span<const Token> prompt, const GenerateOptions& options);
  [[nodiscard]] const DraftCounts& counts() const { return counts_; }

  // The same in steps, for a caller that runs the rows beside other sequences'. After `begin`, each
  // pass is `next_rows`, then `accept` with their prediction, then `commit`.
  struct Rows {
    std::span<const Token> tokens;
    std::span<const std::int32_t> parents;  // Empty unless they are a look.
    Want want;
  };
  // Chooses the first token, from the prompt's prediction. The caller lets the drafter read.
  void begin(const Prediction& prediction, TokenChooser& chooser);
  [[nodiscard]] Rows next_rows(const TokenChooser& chooser, std::size_t most_rows);
  void accept(const Prediction& prediction, TokenChooser& chooser);
  void commit();

 private:
  // Fills the rows: the token in hand, a chain of drafts, and then any leaves. Gives how many times
  // it asked the drafter.
  std::size_t propose(const RowChooser::Choice& most);
  [[nodiscard]] RowChooser::Choice limits(const TokenChooser& chooser, std::size_t most_rows) const;
  [[nodiscard]] Rows proposed(const TokenChooser& chooser) const;
  void verify(TokenChooser& chooser);
  RowChooser::Pass timed_pass(const RowChooser::Choice& most, TokenChooser& chooser);

  Verifier& model_;
  Drafter& drafter_;
  Drafting settings_;
  Clock clock_;
  DraftCounts counts_;
  std::vector<Token> sequence_;  // What the model has read, and then the token in hand.
  std::vector<Token> rows_;
  std::vector<std::int32_t> parents_;
  std::size_t chain_rows_ = 0;
  std::vector<std::size_t> path_;
  std::optional<Token> rowless_draft_;
};

}  // namespace plangate
