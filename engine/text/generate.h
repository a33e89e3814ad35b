// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "engine/contract/forward.h"

namespace plangate {

struct Sampling {
  double temperature = 0;  // 0 is greedy.
  std::size_t top_k = 0;   // 0 keeps all.
  double top_p = 1;
  std::uint64_t seed = 0;
  double min_p = 0;  // Keeps the tokens that are at least this share as likely as the best.
};

// Depends only on its arguments: the draw is a function of the seed and the position, so neither
// batching nor the platform can change it. Requires a temperature above 0.
[[nodiscard]] Token sample(std::span<const float> logits, const Sampling& sampling,
                           std::size_t position);

// From the system, and short enough to type.
[[nodiscard]] std::uint32_t random_seed();

struct GenerateOptions {
  std::size_t max_tokens = 0;
  Sampling sampling;
  std::span<const Token> stop_tokens;
  // Lowers the logit of each token that is new or is in `history`, by this factor.
  double repetition_penalty = 1;
  std::span<const Token> history;
  // Taken from the logit of each new token: once, and for each time that it has come.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  // Added to logits. Requires tokens of the vocabulary.
  std::vector<std::pair<Token, float>> logit_bias;
  // If set, gets the logits of every prompt position, in order, some rows at a time.
  std::function<void(std::span<const float>)> on_prompt_logits;
  std::function<void(Token)> on_token;
  // If set, it is asked before each new token.
  std::function<bool()> is_cancelled;
  // If set, gets the row that each new token is chosen from.
  std::function<void(std::span<const float>)> on_logits;

  // Such a token is among the new ids, and not in their text.
  [[nodiscard]] bool stops_at(Token token) const;
};

// The positions that generating needs: the last new token is never fed.
constexpr std::size_t positions_needed(std::size_t prompt, std::size_t max_tokens) {
  return prompt + (max_tokens == 0 ? 0 : max_tokens - 1);
}

// Its last row is for the prompt's last token, and has logits.
Prediction feed_prompt(Forward& forward, std::span<const Token> prompt,
                       const GenerateOptions& options);

// One turn's new tokens, however their predictions are computed.
class TokenChooser {
 public:
  // The options must outlive it.
  explicit TokenChooser(const GenerateOptions& options) : options_(options) {}

  // Otherwise the best token is enough.
  [[nodiscard]] bool needs_logits_after(Token token) const;
  // Adds the token at `position`, from that row of the prediction.
  Token choose(const Prediction& prediction, std::size_t row, std::size_t position);
  [[nodiscard]] bool done() const;
  [[nodiscard]] std::size_t tokens_left() const { return options_.max_tokens - tokens_.size(); }
  [[nodiscard]] const std::vector<Token>& tokens() const { return tokens_; }

 private:
  [[nodiscard]] bool adjusts_logits() const;
  [[nodiscard]] std::vector<float> adjusted(std::span<const float> logits) const;
  [[nodiscard]] Token pick(std::span<const float> logits, Token best, std::size_t position) const;

  const GenerateOptions& options_;
  std::vector<Token> tokens_;
};

// The new tokens, with the stop token if one came. Refuses to choose among logits that overflowed.
std::vector<Token> generate(Forward& forward, std::span<const Token> prompt,
                            const GenerateOptions& options);

}  // namespace plangate
