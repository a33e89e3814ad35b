// SPDX-License-Identifier: Apache-2.0
// A model's chat templates, as its source has them and its pack keeps them.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "engine/base/files.h"

namespace plangate {

inline constexpr std::string_view kChatFile = "chat.json";
inline constexpr const char* kDefaultTemplate = "default";

struct ChatSettings {
  std::map<std::string, std::string> templates;  // By names such as default and tool_use.
  std::map<std::string, std::string> tokens;     // By the names that templates use: bos_token.

  // Takes the templates and the tokens that a tokenizer_config.json has.
  void read(const Field& tokenizer_config);
};

// A pack has that file only if its model has a template.
void write_chat_settings(const ChatSettings& settings, const Path& pack_folder);
[[nodiscard]] ChatSettings load_chat_settings(const Path& pack_folder);

// Replaces the templates by those of a file: Jinja, or a tokenizer_config.json.
void override_chat_template(const Path& file, ChatSettings& settings);

}  // namespace plangate
