// SPDX-License-Identifier: Apache-2.0
// Log-probabilities of the model's own distribution, before any penalty, bias or temperature.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/tokenizer.h"

namespace plangate::serve {

struct Scored {
  Token token = 0;
  std::optional<double> logprob;  // Nothing for a prompt's first token.
  std::vector<std::pair<Token, double>> top;
  std::size_t offset = 0;  // In characters of the choice's text.
};

[[nodiscard]] Scored score(std::span<const float> logits, Token token, std::size_t top);

// As /v1/chat/completions and /v1/completions give them.
[[nodiscard]] Json chat_logprobs(std::span<const Scored> all,
                                 const std::optional<Tokenizer>& tokenizer);
[[nodiscard]] Json legacy_logprobs(std::span<const Scored> all,
                                   const std::optional<Tokenizer>& tokenizer);

}  // namespace plangate::serve
