// SPDX-License-Identifier: Apache-2.0
// Calls of tools, in the forms that models write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/chat_template.h"

namespace plangate::serve {

struct ToolCall {
  std::string name;
  Json arguments;
};

// What starts a call, in Hermes's and Qwen's, Mistral's, Llama's and Phi's forms.
[[nodiscard]] const std::vector<std::string>& call_openers();

// The text starts with an opener, or is bare JSON. Empty unless all of it is calls of those tools.
[[nodiscard]] std::vector<ToolCall> read_tool_calls(std::string_view text,
                                                    const Json::Array& tools);

// For a template that knows nothing of tools: puts the tools, the calls and their results in plain
// messages, in Hermes's form.
void spell_out_tools(Conversation& conversation);

[[nodiscard]] std::optional<Json> parse_or_nothing(std::string_view text);

}  // namespace plangate::serve
