// SPDX-License-Identifier: Apache-2.0
#include "engine/text/perplexity.h"

#include <fmt/core.h>

#include <cstddef>
#include <memory>
#include <optional>

#include "engine/cli/commands.h"
#include "engine/cli/prompt_options.h"

namespace plangate {
namespace {

struct PerplexityOptions : ModelOptions {
  Path text;
  std::size_t context = 512;
  std::size_t chunks = 0;
};

int measure(const PerplexityOptions& options, const Services& services) {
  ThreadPool pool(options.threads);
  const Pack pack = open_model(options, services, pool).pack;
  const std::optional<Tokenizer> loaded = load_tokenizer(pack.folder);
  const Tokenizer& tokenizer = require_tokenizer(loaded, options.model);
  const Runner runner(options, services, pack, pool, options.context);
  const Perplexity result = perplexity(runner.forward(), tokenizer, read_input(options.text),
                                       options.context, options.chunks);
  print(options.json ? Json::object({{"perplexity", result.value},
                                     {"standard_error", result.standard_error},
                                     {"tokens", result.tokens},
                                     {"chunks", result.chunks},
                                     {"context", options.context}})
                           .dump()
                     : fmt::format("perplexity {:.4f} ± {:.4f} (one standard error) over {} "
                                   "tokens, in {} chunks of {}\n",
                                   result.value, result.standard_error, result.tokens,
                                   result.chunks, options.context));
  return kDone;
}

}  // namespace

void add_perplexity_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("perplexity", "Score a text in chunks, counting the second half of each",
                         "perplexity model.gguf --text wiki.txt --chunks 16");
  const auto options = std::make_shared<PerplexityOptions>();
  declare_model_options(command, *options, services);
  command.text("--text", "FILE",
               "UTF-8 text, or - for standard input; special tokens in it are plain text",
               options->text, true);
  command.size("-c,--context", "Tokens in a chunk (default 512)", options->context, 4, kMaxContext);
  command.size("--chunks", "Chunks to score (default: all)", options->chunks, 1);
  command.on_run([options, &services] { return measure(*options, services); });
}

}  // namespace plangate
