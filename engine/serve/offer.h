// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "engine/plan/pack.h"
#include "engine/text/chat_template.h"
#include "engine/text/generate.h"

namespace plangate::serve {

// All that requests are read against. It does not change, so any thread may use it.
struct Offer {
  Offer(const Pack& pack, std::string name, std::size_t context, ChatSettings settings);
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;

  // Refuses a model with no template, or with one that cannot be used.
  [[nodiscard]] const ChatTemplate& require_chat() const {
    if (!chat) throw Refusal(no_chat.value());
    return *chat;
  }

  std::string name;
  std::string fingerprint;
  std::size_t vocabulary = 0;
  std::size_t context = 0;
  std::vector<Token> stop_tokens;
  std::optional<Tokenizer> tokenizer;
  ChatSettings chat_settings;
  std::optional<ChatTemplate> chat;
  std::optional<Refusal> no_chat;
  GenerateOptions defaults;
  bool fixed_seed = false;  // Otherwise a request with no seed gets a new one.
};

}  // namespace plangate::serve
