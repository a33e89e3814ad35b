// SPDX-License-Identifier: Apache-2.0
// plangate-sequences PACK [ROUNDS] times eight sequences that decode together against an 8-row
// prompt that computes every row's logits, in turns. The ratio shows what sharing a pass costs.
#include <fmt/core.h>

#include <deque>
#include <vector>

#include "bench/statistics.h"
#include "engine/base/arguments.h"
#include "engine/base/progress.h"
#include "engine/runtime/model.h"
#include "fixtures/prompts.h"
#include "targets/cpu/cpu_target.h"

namespace plangate {
namespace {

constexpr std::size_t kSequences = 8;
constexpr std::size_t kSteps = 16;

void compare(const Pack& pack, std::size_t rounds) {
  ThreadPool pool(usable_cores());
  const auto target = cpu::open_target(best_isa(), pool);
  Model model(pack, *target, pool);
  const std::vector<Token> tokens =
      fixtures::random_tokens(kSequences, pack.plan.model.vocabulary, 0);
  Sequence prompt(model, kSequences);
  std::deque<Sequence> sequences;
  std::vector<Feed> feeds;
  feeds.reserve(tokens.size());
  for (const Token& token : tokens)
    feeds.push_back({&sequences.emplace_back(model, kSteps),
                     {&token, 1},
                     Want::kLastLogits,
                     Phase::kGeneration});

  std::vector<double> together;
  std::vector<double> alone;
  for (std::size_t round = 0; round <= rounds; ++round) {
    double step_seconds = 0;
    double prompt_seconds = 0;
    for (Sequence& sequence : sequences) sequence.reset();
    for (std::size_t step = 0; step < kSteps; ++step) {
      prompt.reset();
      const Stopwatch clock;
      prompt.feed(tokens, Want::kAllLogits);
      const double between = clock.seconds();
      model.step(feeds);
      prompt_seconds += between;
      step_seconds += clock.seconds() - between;
    }
    if (round == 0) continue;  // It warms the caches.
    together.push_back(kSequences * kSteps / step_seconds);
    alone.push_back(kSequences * kSteps / prompt_seconds);
  }
  const bench::Interval ratio = bench::paired_ratio(together, alone);
  fmt::print(
      "{} on {} threads, measured: {} sequences {:.1f} tokens/s, prompt {:.1f}, ratio {:.3f} "
      "({:.3f} to {:.3f})\n",
      target->name(), pool.size(), kSequences, bench::median(together), bench::median(alone),
      ratio.value, ratio.low, ratio.high);
}

}  // namespace
}  // namespace plangate

int main(int argc, char** argv) {
  try {
    if (argc < 2)
      plangate::refuse(plangate::Reason::kUsage, "no pack was given", "give PACK [ROUNDS]");
    plangate::compare(plangate::load_pack(argv[1]),
                      argc > 2 ? plangate::parse_size("ROUNDS", argv[2], 2, 1000) : 10);
    return 0;
  } catch (const plangate::Refusal& refusal) {
    fmt::print(stderr, "{}\n  {}\n", refusal.what(), refusal.remedy());
    return 2;
  }
}
