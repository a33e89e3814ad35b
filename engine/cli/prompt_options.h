// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/cli/model_flags.h"
#include "engine/text/chat_template.h"

namespace plangate {

// The context of chat and serve, unless the model's is shorter.
inline constexpr std::size_t kUsualContext = 8192;

struct TemplateFlag {
  void declare(const Command& command);
  // The model's own, or the file's.
  [[nodiscard]] ChatSettings applied_to(ChatSettings own) const;

  std::optional<Path> file;
};

struct PromptOptions : ModelOptions {
  void declare_prompt(const Command& command);
  // Refuses anything but one prompt, counting `others` given in some other way.
  void require_one_prompt(std::string_view ways, bool others = false) const;
  [[nodiscard]] bool is_conversation() const {
    return chat || system || messages || chat_template.file;
  }
  [[nodiscard]] std::vector<Token> encode(const std::optional<Tokenizer>& tokenizer) const;
  [[nodiscard]] Conversation conversation() const;

  std::optional<std::string> prompt;
  std::optional<Path> prompt_file;
  std::optional<Path> messages;
  std::optional<std::string> system;
  TemplateFlag chat_template;
  bool chat = false;
  bool no_special = false;
  bool no_bos = false;
};

// A file's text, or for "-", standard input's.
[[nodiscard]] std::string read_input(const Path& path);

}  // namespace plangate
