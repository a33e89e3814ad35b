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

int tokenize(const PromptOptions& options, const Services& services) {
  options.require_one_prompt("--prompt and --prompt-file");
  auto spec = is_fixture(options.model) ? source_of(options.model, {}, services).open().tokenizer()
                                        : open_tokenizer(locate(options.model, Need::kTokenizer));
  std::optional<Tokenizer> tokenizer;
  if (spec) tokenizer.emplace(*std::move(spec));
  const std::vector<Token> ids = options.encode(tokenizer);
  Json::Array pieces;
  for (const Token id : ids) pieces.emplace_back(tokenizer->decode(id));
  print(options.json ? Json::object({{"ids", Json::array(ids)}, {"pieces", pieces}}).dump()
                     : join(ids, ",") + "\n");
  return kDone;
}

}  // namespace

void add_tokenize_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("tokenize", "Turn text into token ids; reads no weights",
                         "tokenize fixture:tiny --prompt \"Hello there\"");
  const auto options = std::make_shared<PromptOptions>();
  declare_model_options(command, *options, services);
  options->declare_prompt(command);
  command.on_run([options, &services] { return tokenize(*options, services); });
}

}  // namespace plangate
