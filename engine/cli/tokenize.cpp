// SPDX-License-Identifier: Apache-2.0
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/cli/commands.h"
#include "engine/cli/prompt_options.h"
#include "engine/import/open.h"

namespace plangate {
namespace {

// A released pack names no eos_token, so a template that is given for it takes its stop token.
std::vector<Token> stop_tokens_in(const Path& path) {
  return !path.empty() && is_pack(path) ? read_pack_config(path).stop_tokens : std::vector<Token>();
}

int tokenize(const PromptOptions& options, const Services& services) {
  options.require_one_prompt("--prompt, --prompt-file and --messages");
  const bool fixture = is_fixture(options.model);
  const Path path = fixture ? Path() : locate(options.model, Need::kTokenizer);
  auto spec =
      fixture ? source_of(options.model, {}, services).open().tokenizer() : open_tokenizer(path);
  std::optional<Tokenizer> tokenizer;
  if (spec) tokenizer.emplace(*std::move(spec));
  std::optional<ChatPrompt> chat;
  if (options.is_conversation()) {
    chat = ChatTemplate(
               options.chat_template.applied_to(fixture ? ChatSettings() : open_chat(path)),
               require_tokenizer(tokenizer, options.model), stop_tokens_in(path), options.model)
               .prompt(options.conversation());
  }
  const std::vector<Token> ids = chat ? chat->tokens : options.encode(tokenizer);
  Json::Array pieces;
  for (const Token id : ids) pieces.emplace_back(tokenizer->decode(id));
  Json json = Json::object({{"ids", Json::array(ids)}, {"pieces", pieces}});
  if (chat) json["text"] = chat->text;
  print(options.json ? json.dump() : join(ids, ",") + "\n");
  return kDone;
}

}  // namespace

void add_tokenize_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("tokenize", "Turn text or messages into token ids; reads no weights",
                         "tokenize fixture:tiny --prompt \"Hello there\"");
  const auto options = std::make_shared<PromptOptions>();
  declare_model_options(command, *options, services);
  options->declare_prompt(command);
  command.on_run([options, &services] { return tokenize(*options, services); });
}

}  // namespace plangate
