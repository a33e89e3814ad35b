// SPDX-License-Identifier: Apache-2.0
#include "engine/cli/prompt_options.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "engine/base/progress.h"
#include "engine/base/text_file.h"
#include "engine/base/utf8.h"

namespace plangate {

std::string read_input(const Path& path) { return read_text(path == "-" ? "/dev/stdin" : path); }

void TemplateFlag::declare(const Command& command) {
  command.text("--chat-template", "FILE",
               "Use this Jinja file or tokenizer_config.json as the chat template", file);
}

ChatSettings TemplateFlag::applied_to(ChatSettings own) const {
  if (file) override_chat_template(*file, own);
  return own;
}

void PromptOptions::declare_prompt(const Command& command) {
  command.text("-p,--prompt", "TEXT", "The text, as it is unless --chat is given", prompt);
  command.text("-f,--prompt-file", "FILE",
               "Read the text from a file, or from standard input for -", prompt_file);
  command.flag("--chat", "Take the text as a user's message, in the model's chat template", chat);
  command.text("--system", "TEXT", "The same, after this system prompt", system);
  command.text("--messages", "FILE",
               "A JSON list of messages, to put in the chat template; - is standard input",
               messages);
  chat_template.declare(command);
  command.flag("--no-special", "Treat special tokens in the text as plain text", no_special);
  command.flag("--no-bos", "Add no BOS or other token around the text", no_bos);
}

void PromptOptions::require_one_prompt(std::string_view ways, bool others) const {
  if (std::ranges::count(
          std::array{prompt.has_value(), prompt_file.has_value(), messages.has_value(), others},
          true) != 1)
    refuse(Reason::kUsage, "exactly one prompt is needed", fmt::format("give one of {}", ways));
  if (is_conversation() && (others || no_bos || no_special))
    refuse(Reason::kUsage, "a chat template decides the prompt's special tokens",
           "leave out --ids, --no-bos and --no-special, or the flags for a chat");
  if (prompt == "-") notice("the prompt is a dash; give `-f -` to read standard input");
}

std::vector<Token> PromptOptions::encode(const std::optional<Tokenizer>& tokenizer) const {
  return require_tokenizer(tokenizer, model)
      .encode(prompt ? *prompt : read_input(prompt_file.value()), {!no_special, !no_bos});
}

Conversation PromptOptions::conversation() const {
  Conversation given;
  if (system) given.add("system", *system);
  if (!messages) {
    given.add("user", prompt ? *prompt : read_input(prompt_file.value()));
    return given;
  }
  const JsonOrigin origin{messages->string(), Reason::kRequestInvalid,
                          R"(give a list such as [{"role": "user", "content": "Hello"}])"};
  Conversation read =
      Conversation::read(Field(Json::parse(read_input(*messages), origin.file), origin));
  read.messages.insert(read.messages.begin(), given.messages.begin(), given.messages.end());
  return read;
}

}  // namespace plangate
