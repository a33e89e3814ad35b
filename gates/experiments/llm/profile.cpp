// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "bench/statistics.h"
#include "engine/base/progress.h"
#include "fixtures/prompts.h"
#include "gates/experiments/llm/steps.h"
#include "targets/registry/table.h"

namespace plangate::experiments {
namespace {

constexpr std::size_t kPrompt = 128;
constexpr std::size_t kDecoded = 16;
constexpr std::size_t kRounds = 3;

Json row_of(const std::string& target, Basis basis, bool prefill, std::size_t tokens,
            double seconds) {
  return Json::object({{"target", target},
                       {"basis", basis},
                       {"test", fmt::format("{}{}", prefill ? "pp" : "tg", tokens)},
                       {"per_second", static_cast<double>(tokens) / seconds},
                       {"unit", "tokens"}});
}

// The median of a few rounds, after one that is not timed.
double seconds_for(Engine& engine, std::span<const Token> tokens, std::size_t at_once) {
  std::vector<double> rounds;
  for (std::size_t round = 0; round <= kRounds; ++round) {
    engine.reset();
    const Stopwatch clock;
    for (std::size_t done = 0; done < tokens.size(); done += at_once)
      engine.feed(tokens.subspan(done, at_once), Want::kLastBest,
                  at_once == 1 ? Phase::kGeneration : Phase::kPrompt);
    if (round != 0) rounds.push_back(clock.seconds());
  }
  return bench::median(rounds);
}

void add_modelled(Json::Array& rows, const Plan& plan, const BuiltInTarget& own,
                  std::size_t prompt) {
  const std::string target(own.name);
  const auto estimate = [&](std::size_t count) { return own.estimate(plan, count, 0, {}); };
  const auto add_none = [&](const std::string& reason) {
    rows.push_back(
        Json::object({{"target", target}, {"basis", Basis::kModelled}, {"reason", reason}}));
  };
  if (plan.find_step(Role::kHead, OpKind::kQuantize) == nullptr)
    return add_none("float matrices run on the host");
  try {
    rows.push_back(row_of(target, Basis::kModelled, true, prompt, estimate(prompt).seconds()));
    rows.push_back(row_of(target, Basis::kModelled, false, 1, estimate(1).seconds()));
  } catch (const Refusal& refusal) {
    add_none(refusal.detail());
  }
}

}  // namespace

Json::Array profile_pack(const Pack& pack, ThreadPool& pool) {
  const Plan& plan = pack.plan;
  const std::vector<Token> tokens =
      fixtures::random_tokens(std::min(kPrompt, plan.model.context), plan.model.vocabulary, 0);
  const auto decoded = std::span(tokens).first(std::min(kDecoded, tokens.size()));
  CpuModel model(pack, pool, tokens.size());
  Json::Array rows{row_of(model.target->name(), Basis::kMeasured, true, tokens.size(),
                          seconds_for(model.engine, tokens, tokens.size())),
                   row_of(model.target->name(), Basis::kMeasured, false, decoded.size(),
                          seconds_for(model.engine, decoded, 1))};
  for (const BuiltInTarget& target : built_in_targets()) {
    if (target.estimate != nullptr) add_modelled(rows, plan, target, tokens.size());
  }
  return rows;
}

}  // namespace plangate::experiments
