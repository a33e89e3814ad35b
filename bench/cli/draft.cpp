// SPDX-License-Identifier: Apache-2.0
// Times drafting against plain decoding, in turns.
#include <fmt/core.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bench/cli/commands.h"
#include "bench/statistics.h"
#include "engine/base/escape.h"
#include "engine/base/progress.h"
#include "engine/base/rng.h"
#include "engine/cli/prompt_options.h"
#include "engine/open/drafts.h"
#include "engine/runtime/engine.h"

namespace plangate {
namespace {

struct DraftOptions : PromptOptions {
  std::size_t count = 64;
  std::size_t rounds = 5;
  double scripted = -1;
};

struct Timed {
  std::vector<Token> tokens;
  double tokens_per_second;
};

// From the first new token to the last, so the prompt is left out.
template <class Generate>
Timed time_decoding(Engine& engine, const Target& target, std::size_t count,
                    const Generate& generate) {
  const auto now = clock_of(target);
  std::optional<double> start;
  engine.reset();
  std::vector<Token> tokens = generate(GenerateOptions{
      .max_tokens = count, .on_token = [&](Token /*token*/) { start = start.value_or(now()); }});
  return {std::move(tokens), static_cast<double>(count - 1) / (now() - start.value())};
}

int draft(const DraftOptions& options, const Services& services) {
  options.require_one_prompt("--prompt and --prompt-file");
  ThreadPool pool(options.threads);
  Pack pack = open_model(options, services, pool).pack;
  Drafting& settings = pack.plan.policy.drafter;
  const bool scripted = options.scripted >= 0;
  if (scripted ? options.draft.value_or(DraftSource::kNone) != DraftSource::kNone ||
                     !options.draft_model.empty()
               : settings.head == DraftSource::kNone)
    refuse(Reason::kUsage, "exactly one drafter is needed",
           "give --draft ngram, --draft mtp, --draft-model MODEL or --scripted P");
  // A script drafts as n-grams do, with no head to load.
  if (scripted) settings.head = DraftSource::kNgram;
  check_drafter(pack.plan);
  const std::vector<Token> prompt = options.encode(load_tokenizer(pack.folder));
  const auto target = services.target(
      options.target, options.target_options())({pool, &pack.plan, pack.folder / "kernels"});
  verify_weights(pack, pool);
  Engine engine(pack, *target, pool, positions_needed(prompt.size(), options.count));
  const Drafts drafts(options, services, pack, *target, engine, pool);
  const auto plain = [&](const GenerateOptions& given) { return generate(engine, prompt, given); };

  const std::vector<Token> expected = time_decoding(engine, *target, options.count, plain).tokens;
  std::vector<Token> answers = prompt;
  answers.insert(answers.end(), expected.begin(), expected.end());
  const auto script = [&](std::size_t position, std::size_t /*depth*/) {
    return Rng(options.seed, position).unit() < options.scripted ? 'R' : 'W';
  };
  const std::unique_ptr<Drafter> from_script =
      scripted ? scripted_drafter(answers, pack.plan.model.vocabulary, script) : nullptr;
  std::vector<double> without;
  std::vector<double> with;
  DraftCounts counts;
  for (std::size_t round = 0; round < options.rounds; ++round) {
    DraftLoop loop = drafts.loop(from_script.get());
    const Timed drafted =
        time_decoding(engine, *target, options.count,
                      [&](const GenerateOptions& given) { return loop.generate(prompt, given); });
    if (drafted.tokens != expected) {
      notice(
          "drafting changed the tokens, so there is no figure; run `plangate gate --only draft`");
      return kNotPassed;
    }
    counts = loop.counts();
    with.push_back(drafted.tokens_per_second);
    without.push_back(time_decoding(engine, *target, options.count, plain).tokens_per_second);
  }
  const bench::Interval ratio = bench::paired_ratio(with, without);
  const std::string name = scripted ? "scripted" : drafts.name();
  print(options.json
            ? Json::object({{"drafter", name},
                            {"target", target->name()},
                            {"basis", target->basis()},
                            {"counts", counts.to_json()},
                            {"plain_tokens_per_second", bench::median(without)},
                            {"tokens_per_second", bench::median(with)},
                            {"ratio", Json::object({{"value", ratio.value},
                                                    {"low", ratio.low},
                                                    {"high", ratio.high}})}})
                  .dump()
            : format_table(
                  {{"target", "drafter", "acceptance", "passes/token", "plain tokens/s",
                    "drafted tokens/s", "ratio (95%)", "basis"},
                   {markdown_text(target->name()), name,
                    fmt::format("{} of {}", counts.accepted, counts.drafted),
                    fmt::format("{:.3f}", counts.passes_per_token()),
                    fmt::format("{:.2f}", bench::median(without)),
                    fmt::format("{:.2f}", bench::median(with)),
                    fmt::format("{:.2f} ({:.2f} to {:.2f})", ratio.value, ratio.low, ratio.high),
                    std::string(name_of(target->basis()))}},
                  true));
  return kDone;
}

}  // namespace

void add_draft_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("draft", "Time drafting against plain decoding, on a prompt",
                         "draft MODEL --draft ngram --prompt-file edit.txt");
  const auto options = std::make_shared<DraftOptions>();
  declare_model_options(command, *options, services);
  declare_drafting_options(command, *options, true);
  options->declare_prompt(command);
  command.size("-n,--tokens", "New tokens, past any stop token (default 64)", options->count, 2,
               kMaxContext);
  command.size("-r,--rounds", "Timed rounds (default 5)", options->rounds, 2, 1000);
  command.real("--scripted", "Draft from the known answer, right with this probability",
               options->scripted, 0, 1);
  command.on_run([options, &services] { return draft(*options, services); });
}

}  // namespace plangate
