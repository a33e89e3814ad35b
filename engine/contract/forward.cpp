// SPDX-License-Identifier: Apache-2.0
#include "engine/contract/forward.h"

#include <fmt/core.h>

#include "engine/base/refusal.h"

namespace plangate {

void check_context(std::size_t needed, std::size_t context) {
  if (needed <= context) return;
  refuse(Reason::kContextExceeded,
         fmt::format("{} positions are needed, and the context holds {}", needed, context),
         "shorten the prompt, or ask for fewer tokens");
}

void check_tokens(std::span<const Token> tokens, std::size_t vocabulary, std::size_t position,
                  std::size_t context) {
  if (tokens.empty())
    refuse(Reason::kPromptEmpty, "the prompt has no tokens",
           "give some text, or at least one token id");
  for (const Token token : tokens) {
    if (token >= vocabulary) {
      refuse(Reason::kTokenOutOfRange,
             fmt::format("token id {} is outside the vocabulary of {}", token, vocabulary),
             fmt::format("use ids from 0 to {}", vocabulary - 1));
    }
  }
  check_context(position + tokens.size(), context);
}

}  // namespace plangate
