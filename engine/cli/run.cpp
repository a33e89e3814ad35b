// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/cli/commands.h"
#include "engine/cli/prompt_options.h"
#include "engine/cli/sampling_flags.h"
#include "engine/open/drafts.h"
#include "engine/text/sampling_defaults.h"
#include "engine/text/stop_strings.h"

namespace plangate {
namespace {

struct RunOptions : PromptOptions {
  std::optional<std::vector<Token>> ids;
  std::optional<std::size_t> count;
  SamplingFlags sampling;
  std::vector<std::string> stops;
  std::optional<std::string> input;
  bool ignore_eos = false;
  std::optional<Path> logits;
};

constexpr std::size_t kDefaultTokens = 64;

// Every NaN is written as one pattern, since processors disagree about their other bits.
void append_logits(OutputFile& file, std::span<const float> logits) {
  std::vector<float> values(logits.begin(), logits.end());
  for (float& value : values) value = std::isnan(value) ? std::bit_cast<float>(0x7fc00000U) : value;
  file.append(bytes_of(values));
}

struct Turn {
  std::vector<Token> prompt;
  std::vector<Token> stop_tokens;
};

Turn turn_of(const RunOptions& options, const Pack& pack,
             const std::optional<Tokenizer>& tokenizer) {
  Turn turn{.stop_tokens = pack.plan.model.stop_tokens};
  if (options.is_conversation()) {
    const ChatTemplate chat(options.chat_template.applied_to(load_chat_settings(pack.folder)),
                            require_tokenizer(tokenizer, options.model), turn.stop_tokens,
                            options.model);
    turn = {chat.prompt(options.conversation()).tokens, chat.stop_tokens()};
  } else {
    turn.prompt = options.ids ? *options.ids : options.encode(tokenizer);
  }
  if (options.ignore_eos) turn.stop_tokens.clear();
  for (const std::string& stop : options.stops) {
    if (const auto token = require_tokenizer(tokenizer, options.model).special_token(stop))
      turn.stop_tokens.push_back(*token);
  }
  return turn;
}

void say_why_it_stopped(const RunOptions& options, const Pack& pack, std::string_view stop,
                        std::size_t tokens, bool full) {
  notice(fmt::format("stopped after {} token{}: {}", tokens, tokens == 1 ? "" : "s",
                     stop == "eos"      ? "the model ended its text"
                     : stop == "string" ? "a --stop text came"
                     : full             ? "the context is full"
                                        : "that is the limit; -n raises it, and -n -1 lifts it"));
  if (!options.is_conversation() && !options.ids && is_present(pack.folder / kChatFile))
    notice(
        "the prompt was continued as raw text; to ask this model a question, add --chat, or use "
        "`plangate chat`");
}

int run(const RunOptions& options, const Command& command, const Services& services) {
  options.require_one_prompt("--prompt, --prompt-file, --messages and --ids",
                             options.ids.has_value());
  if (options.logits) check_output(*options.logits, formats::kUnmarked);
  ThreadPool pool(options.threads);
  const Pack pack = open_model(options, services, pool).pack;
  const ModelConfig& model = pack.plan.model;
  const std::optional<Tokenizer> tokenizer = load_tokenizer(pack.folder);
  const auto [prompt, stop_tokens] = turn_of(options, pack, tokenizer);
  check_tokens(prompt, model.vocabulary, 0, model.context);
  const std::size_t room = model.context - prompt.size() + 1;
  const std::size_t count =
      options.count == kUntilTheEnd ? room : options.count.value_or(std::min(kDefaultTokens, room));
  const Runner runner(options, services, pack, pool, positions_needed(prompt.size(), count));
  std::optional<Drafts> drafter;
  if (runner.engine() == nullptr) require_plain_decoding(pack.plan);
  if (pack.plan.policy.drafter.head != DraftSource::kNone)
    drafter.emplace(options, services, pack, *runner.target(), *runner.engine(), pool);

  const Json::Object defaults = load_sampling_defaults(pack.folder);
  GenerateOptions settings = options.sampling.settings(command, options, defaults);
  settings.max_tokens = count;
  settings.history = prompt;
  settings.stop_tokens = stop_tokens;
  std::optional<OutputFile> logits;
  if (options.logits) {
    logits.emplace(*options.logits);
    settings.on_prompt_logits = [&](std::span<const float> rows) { append_logits(*logits, rows); };
  }
  StopStrings stream(options.stops);
  settings.is_cancelled = [&] { return stream.stopped(); };
  std::string text;
  const auto emit = [&](const std::string& piece) {
    text += piece;
    if (!options.json) print(piece);
  };
  const Stopwatch clock;
  std::optional<double> first_token_seconds;
  settings.on_token = [&](Token token) {
    if (!first_token_seconds) first_token_seconds = clock.seconds();
    if (tokenizer && !settings.stops_at(token)) emit(stream.push(tokenizer->decode(token)));
  };
  std::optional<DraftLoop> loop = drafter ? std::optional(drafter->loop()) : std::nullopt;
  const std::vector<Token> ids =
      loop ? loop->generate(prompt, settings) : generate(runner.forward(), prompt, settings);
  const DraftCounts* drafts = loop ? &loop->counts() : nullptr;
  const double seconds = clock.seconds();
  emit(stream.finish());
  if (logits) logits->commit();

  const std::string_view stop = stream.stopped()                                ? "string"
                                : !ids.empty() && settings.stops_at(ids.back()) ? "eos"
                                                                                : "length";
  Json json = Json::object({{"prompt_ids", Json::array(prompt)},
                            {"ids", Json::array(ids)},
                            {"text", text},
                            {"stop", stop},
                            {"seed", options.seed},
                            {"target", runner.target_name()}});
  if (!defaults.empty())
    json["model_sampling"] =
        Json::object({{"defaults", defaults}, {"applied", options.sampling.model_sampling}});
  if (drafts != nullptr) json["draft"] = drafts->to_json();
  print(options.json ? json.dump() : (tokenizer ? "" : join(ids, ",")) + "\n");
  if (!options.json && count != 0)
    say_why_it_stopped(options, pack, stop, ids.size(), count == room);
  if (!options.json && ids.size() > 1) {
    notice(fmt::format("{} prompt tokens in {:.2f} s, then {:.1f} tokens/s on {} (wall clock)",
                       prompt.size(), *first_token_seconds,
                       static_cast<double>(ids.size() - 1) / (seconds - *first_token_seconds),
                       runner.target_name()));
    if (drafts != nullptr)
      notice(fmt::format("{} of {} drafts were accepted: {:.2f} passes a token", drafts->accepted,
                         drafts->drafted, drafts->passes_per_token()));
  }
  return kDone;
}

}  // namespace

void add_run_command(const Command& program, const Services& services) {
  const Command command = program.subcommand(
      "run", "Continue a prompt; greedy unless --temperature is given",
      "run HuggingFaceTB/SmolLM2-135M-Instruct --prompt \"The capital of France is\" -n 32");
  const auto options = std::make_shared<RunOptions>();
  declare_model_options(command, *options, services);
  declare_drafting_options(command, *options, true);
  options->declare_prompt(command);
  command.option("--ids", "N,N", "The prompt as token ids", [options](const std::string& given) {
    options->ids.emplace();
    for (const std::string& id : split_list(given))
      options->ids->push_back(parse_size("--ids", id, 0, ~Token{0}));
  });
  command.text("INPUT", "", "- reads the prompt from standard input", options->input);
  command.make_optional("INPUT");
  declare_token_count(command, "64", options->count);
  options->sampling.declare(command);
  command.repeated("--stop", "TEXT", "Stop before this text; may be repeated",
                   [options](const std::string& given) {
                     if (given.empty())
                       refuse(Reason::kUsage, "--stop is empty", "give it a text, or leave it out");
                     options->stops.push_back(given);
                   });
  command.flag("--ignore-eos", "Go on past a stop token", options->ignore_eos);
  command.text("--logits", "FILE", "Write raw float32 logits, a row for each prompt position",
               options->logits);

  command.on_run([command, options, &services] {
    if (options->input && (*options->input != "-" || std::exchange(options->prompt_file, "-")))
      refuse(Reason::kUsage, fmt::format("the argument \"{}\" was not expected", *options->input),
             "give one prompt, such as --prompt TEXT");
    return run(*options, command, services);
  });
}

}  // namespace plangate
