// SPDX-License-Identifier: Apache-2.0
// Messages to a prompt. docs/chat.md describes it.
#pragma once

#include <cstddef>
#include <ctime>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/chat_settings.h"
#include "engine/text/jinja/template.h"
#include "engine/text/tokenizer.h"

namespace plangate {

struct Conversation {
  // Takes a list of messages, or an object with `messages` and any of `tools`,
  // `chat_template_kwargs`, `add_generation_prompt` and `continue_final_message`.
  static Conversation read(const Field& given);
  void add(std::string_view role, std::string_view content);

  Json::Array messages;
  Json::Array tools;
  Json::Object variables;
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  std::time_t now = std::time(nullptr);
};

struct ChatPrompt {
  std::string text;
  std::vector<Token> tokens;
  // The tokens before the opening of the reply. Templates rewrite a reply once it is past, so this
  // is as much as the next turn's prompt is sure to share.
  std::size_t settled = 0;
};

// Any number of threads may use one. The tokenizer must outlive it.
class ChatTemplate {
 public:
  // Refuses settings with no template. Where they name no bos_token or eos_token, those are the
  // tokenizer's first token and the first of the model's `stop_tokens`.
  ChatTemplate(ChatSettings settings, const Tokenizer& tokenizer, std::vector<Token> stop_tokens,
               const std::string& model);

  [[nodiscard]] ChatPrompt prompt(const Conversation& conversation) const;
  // The model's, and the template's eos_token.
  [[nodiscard]] const std::vector<Token>& stop_tokens() const { return stop_tokens_; }
  [[nodiscard]] bool mentions(std::string_view text) const;
  [[nodiscard]] bool shows_tools() const { return shows_tools_; }

 private:
  [[nodiscard]] jinja::Rendered render(const Conversation& conversation) const;
  [[nodiscard]] jinja::Rendered render_adapted(Conversation& conversation) const;
  [[nodiscard]] std::string probe(Json::Array messages, Json::Array tools = {}) const;
  void learn_by_probing();

  ChatSettings settings_;
  const Tokenizer& tokenizer_;
  std::vector<Token> stop_tokens_;
  jinja::Template plain_;
  std::vector<Token> turn_tokens_;  // Added ones, which not every tokenizer marks as special.
  std::set<std::string> roles_with_parts_;
  bool prints_null_ = false;
  bool shows_tools_ = false;
  std::string model_;
};

// A message's content as one text, with a line between its parts.
[[nodiscard]] std::string content_text(const Json& message);
// Gives the settings a bos_token and an eos_token, as ChatTemplate does.
void name_usual_tokens(ChatSettings& settings, const Tokenizer& tokenizer,
                       const std::vector<Token>& stop_tokens);

}  // namespace plangate
