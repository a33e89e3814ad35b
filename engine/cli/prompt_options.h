// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/text_file.h"
#include "engine/cli/model_flags.h"
#include "engine/text/tokenizer.h"

namespace plangate {

struct PromptOptions : ModelOptions {
  void declare_prompt(const Command& command) {
    command.text("-p,--prompt", "TEXT", "The text, as it is: no chat template is applied", prompt);
    command.text("-f,--prompt-file", "FILE", "Read the text from a file", prompt_file);
    command.flag("--no-special", "Treat special tokens in the text as plain text", no_special);
    command.flag("--no-bos", "Add no BOS or other token around the text", no_bos);
  }

  // Refuses anything but one prompt, counting `others` given in some other way.
  void require_one_prompt(std::string_view ways, bool others = false) const {
    if (std::ranges::count(std::array{prompt.has_value(), prompt_file.has_value(), others}, true) ==
        1)
      return;
    refuse(Reason::kUsage, "exactly one prompt is needed", fmt::format("give one of {}", ways));
  }

  [[nodiscard]] std::vector<Token> encode(const std::optional<Tokenizer>& tokenizer) const {
    return require_tokenizer(tokenizer, model)
        .encode(prompt ? *prompt : read_text(prompt_file.value()), {!no_special, !no_bos});
  }

  std::optional<std::string> prompt;
  std::optional<Path> prompt_file;
  bool no_special = false;
  bool no_bos = false;
};

}  // namespace plangate
