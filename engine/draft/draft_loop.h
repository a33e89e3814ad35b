// SPDX-License-Identifier: Apache-2.0
// Speculative decoding. docs/drafting.md describes it.
#pragma once

#include <span>
#include <vector>

#include "engine/base/json.h"
#include "engine/draft/drafter.h"
#include "engine/text/generate.h"

namespace plangate {

// These are exact, and the same on every target. A turn's first token comes from its prompt, and is
// not counted.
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

class DraftLoop {
 public:
  // The model and the drafter must outlive it.
  DraftLoop(Verifier& model, Drafter& drafter, const Drafting& settings)
      : model_(model), drafter_(drafter), settings_(settings) {}

  // Gives the tokens that plangate::generate would, and leaves the same state. It continues
  // whatever the sequence has read.
  std::vector<Token> generate(std::span<const Token> prompt, const GenerateOptions& options);
  [[nodiscard]] const DraftCounts& counts() const { return counts_; }

 private:
  // Fills the rows: the token in hand, a chain of at most `depth` drafts, and then any leaves.
  void propose(std::size_t depth);
  void verify(TokenChooser& chooser);

  Verifier& model_;
  Drafter& drafter_;
  Drafting settings_;
  DraftCounts counts_;
  std::vector<Token> sequence_;  // What the model has read, and then the token in hand.
  std::vector<Token> rows_;
  std::vector<std::int32_t> parents_;
  std::size_t chain_rows_ = 0;
};

}  // namespace plangate
