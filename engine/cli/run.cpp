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
#include "engine/base/utf8.h"
#include "engine/cli/commands.h"
#include "engine/cli/prompt_options.h"
#include "engine/open/drafts.h"
#include "engine/text/sampling_defaults.h"

namespace plangate {
namespace {

struct RunOptions : PromptOptions {
  std::optional<std::vector<Token>> ids;
  std::optional<std::size_t> count;
  Sampling sampling;
  double repetition_penalty = 1;
  bool model_sampling = false;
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

// A flag that was given overrides the model's default.
GenerateOptions sampling_of(const RunOptions& options, const std::vector<std::string>& given,
                            Json::Object defaults) {
  GenerateOptions settings{.sampling = options.sampling,
                           .repetition_penalty = options.repetition_penalty};
  settings.sampling.seed = options.seed;
  if (!options.model_sampling) return settings;
  Json merged(std::move(defaults));
  const auto override = [&](std::string_view flag, std::string_view key, const Json& value) {
    if (std::ranges::count(given, flag) != 0) merged[key] = value;
  };
  override("--temperature", "do_sample", true);
  override("--temperature", "temperature", options.sampling.temperature);
  override("--top-k", "top_k", options.sampling.top_k);
  override("--top-p", "top_p", options.sampling.top_p);
  override("--min-p", "min_p", options.sampling.min_p);
  override("--repetition-penalty", "repetition_penalty", options.repetition_penalty);
  apply_sampling_defaults(merged.members(), options.model, settings);
  return settings;
}

int run(const RunOptions& options, const std::vector<std::string>& given,
        const Services& services) {
  options.require_one_prompt("--prompt, --prompt-file and --ids", options.ids.has_value());
  if (options.logits) check_output(*options.logits, formats::kUnmarked);
  ThreadPool pool(options.threads);
  const Pack pack = open_model(options, services, pool).pack;
  const ModelConfig& model = pack.plan.model;
  const std::optional<Tokenizer> tokenizer = load_tokenizer(pack.folder);
  const std::vector<Token> prompt = options.ids ? *options.ids : options.encode(tokenizer);
  check_tokens(prompt, model.vocabulary, 0, model.context);
  const std::size_t count =
      options.count.value_or(std::min(kDefaultTokens, model.context - prompt.size() + 1));
  const Runner runner(options, services, pack, pool, positions_needed(prompt.size(), count));
  std::optional<Drafts> drafter;
  if (pack.plan.policy.drafter.head != DraftSource::kNone) {
    // The oracle defines the output, so it never drafts.
    if (runner.engine() == nullptr)
      refuse(Reason::kUsage, "the oracle decodes only plainly",
             "give --draft none, or another --target");
    drafter.emplace(options, services, pack, *runner.target(), *runner.engine(), pool);
  }

  const Json::Object defaults = load_sampling_defaults(pack.folder);
  GenerateOptions settings = sampling_of(options, given, defaults);
  if (!defaults.empty() && !options.model_sampling && !options.json)
    notice(fmt::format("the model suggests {}, which --model-sampling applies",
                       Json(defaults).dump_compact()));
  settings.max_tokens = count;
  settings.history = prompt;
  if (!options.ignore_eos) settings.stop_tokens = model.stop_tokens;
  std::optional<OutputFile> logits;
  if (options.logits) {
    logits.emplace(*options.logits);
    settings.on_prompt_logits = [&](std::span<const float> rows) { append_logits(*logits, rows); };
  }
  Utf8Stream stream;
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

  const bool stopped = !ids.empty() && settings.stops_at(ids.back());
  Json json = Json::object({{"prompt_ids", Json::array(prompt)},
                            {"ids", Json::array(ids)},
                            {"text", text},
                            {"stop", stopped ? "eos" : "length"},
                            {"target", runner.target_name()}});
  if (!defaults.empty())
    json["model_sampling"] =
        Json::object({{"defaults", defaults}, {"applied", options.model_sampling}});
  if (drafts != nullptr) json["draft"] = drafts->to_json();
  print(options.json ? json.dump() : (tokenizer ? "" : join(ids, ",")) + "\n");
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
  command.option("-n,--tokens", "N", "New tokens, at most (default 64)",
                 [options](const std::string& given) {
                   options->count = parse_size("-n", given, 0, std::size_t{1} << 40);
                 });
  command.real("--temperature,--temp", "0 is greedy (default)", options->sampling.temperature, 0,
               100);
  command.size("--top-k", "Sample among the k likeliest tokens (default: all)",
               options->sampling.top_k);
  command.real("--top-p", "Sample among the likeliest tokens that add up to p (default 1)",
               options->sampling.top_p, 0, 1);
  command.real("--min-p",
               "Sample among the tokens at least p times as likely as the best (default 0)",
               options->sampling.min_p, 0, 1);
  command.real("--repetition-penalty",
               "Lower the logits of tokens already seen by this factor (default 1)",
               options->repetition_penalty, 0.01, 100);
  command.flag("--model-sampling",
               "Apply the model's own sampling defaults, where no flag is given",
               options->model_sampling);
  command.flag("--ignore-eos", "Go on past a stop token", options->ignore_eos);
  command.text("--logits", "FILE", "Write raw float32 logits, a row for each prompt position",
               options->logits);

  command.on_run(
      [command, options, &services] { return run(*options, command.given(), services); });
}

}  // namespace plangate
