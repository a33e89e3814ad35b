// SPDX-License-Identifier: Apache-2.0
// Drafting must change nothing but the number of passes.
#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "engine/draft/draft_loop.h"
#include "engine/target/signed/minisign.h"
#include "fixtures/prompts.h"
#include "gates/checks/draft/scripts.h"
#include "gates/checks/draft/turns.h"

namespace plangate::gates {
namespace {

constexpr std::size_t kTokens = 64;
constexpr std::size_t kLeastContext = 40;  // For the scripted drafts.

// A policy's report has many subjects. The one that counts is the nearest to this pack.
Json figures_in_report(const Path& path, const Pack& pack) {
  const Json json = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kFileCorrupt,
                          "give a report.json in which the draft gate ran"};
  const Field root(json, origin);
  root.format_version("plangate.report", 1);
  std::vector<Field> results = root.at("gates").items();
  std::erase_if(results, [](const Field& gate) { return gate.at("name").string() != "draft"; });
  if (results.empty())
    refuse(Reason::kBaselineMismatch, path.string() + " has no draft gate", origin.remedy);
  if (results.size() == 1) return results.front().at("figures").json();
  const std::string container = minisign::sha256_hex(pack.container->file().bytes());
  const auto nearness = [&](const Field& gate) {
    const std::vector<Field> subjects = root.at("subjects").items();
    const auto hashes = subjects.at(gate.at("subject").size(0, subjects.size() - 1)).find("hashes");
    return std::pair{
        hashes && hashes->string_or("container", "") == container,
        gate.at("figures").string_or("drafter", "") == name_of(pack.plan.policy.drafter.head)};
  };
  return std::ranges::max(results, {}, nearness).at("figures").json();
}

// A twin pack's figures are decode's, with prefill's inside them. Null if the report lacks those.
Json figures_of(Json figures, std::optional<Component> component) {
  if (component == Component::kPrefill) {
    const Json* own = figures.find("prefill");
    return own != nullptr ? *own : Json();
  }
  std::erase_if(figures.members(),
                [](const Json::Member& member) { return member.first == "prefill"; });
  return figures;
}

// With no drafter in the plan, the model's own head, or else n-grams.
Pack with_a_drafter(Pack pack) {
  Drafting& drafter = pack.plan.policy.drafter;
  if (drafter.head != DraftSource::kNone) return pack;
  drafter.head = pack.plan.model.draft_head ? DraftSource::kMtp : DraftSource::kNgram;
  drafter.verify_rows = std::min(drafter.verify_rows, pack.plan.policy.decode_rows);
  return pack;
}

void check_real_drafter(const Context& context, const Pack& pack, Result& result) {
  const GenerateOptions options{.max_tokens = std::min(context.affordable_tokens(2e10, 8, kTokens),
                                                       pack.plan.model.context - 1)};
  auto prompts = fixtures::prompts_for(pack, options.max_tokens, context.options.seed);
  const std::size_t longest = context.affordable_tokens(2e10, 16, 128);
  for (std::vector<Token>& prompt : prompts) prompt.resize(std::min(prompt.size(), longest));
  Session session(context, std::min(longest + options.max_tokens, pack.plan.model.context), pack,
                  context.subject.open_target, context.pool);
  const auto drafter = drafter_for(pack.plan, session.engine);
  DraftLoop loop(session.engine, *drafter, pack.plan.policy.drafter);
  for (std::size_t i = 0; i < prompts.size() && result.failures.empty(); ++i) {
    result.count("prompts with a real drafter");
    const auto transcript = [&](const Generate& way) {
      Transcript out;
      session.engine.reset();
      record_turn(way, session.engine, prompts[i], options, out);
      return out;
    };
    const Transcript plain = transcript(plain_decoding(session.engine));
    const Transcript drafted =
        transcript([&](std::span<const Token> prompt, const GenerateOptions& given) {
          return loop.generate(prompt, given);
        });
    compare_turns(context, fmt::format("prompt {}", i), plain, drafted, result);
  }
  const DraftCounts& counts = loop.counts();
  result.figures = counts.to_json();
  result.figures["drafter"] = pack.plan.policy.drafter.head;
  result.summary = fmt::format(
      "the bits of plain decoding; {} on {} prompts of {} tokens: {} of {} drafts accepted, {:.3f} "
      "passes a token",
      name_of(pack.plan.policy.drafter.head), prompts.size(), options.max_tokens, counts.accepted,
      counts.drafted, counts.passes_per_token());
}

}  // namespace

void draft_gate(const Context& context, Result& result) {
  if (const std::size_t positions = context.plan().model.context; positions < kLeastContext) {
    result.summary = fmt::format("its cases need {} positions, and the context holds {}",
                                 kLeastContext, positions);
    return;
  }
  const Path& earlier = context.options.draft_baseline;
  const Pack pack = with_a_drafter(context.subject.pack);
  const Json baseline = earlier.empty()
                            ? Json()
                            : figures_of(figures_in_report(earlier, pack), context.subject.alone);
  check_scripted_drafts(context, result);
  if (result.failures.empty() && pack.plan.uses_draft_head()) check_draft_head(context, result);
  if (result.failures.empty()) check_real_drafter(context, pack, result);
  if (baseline.is_null() || !result.failures.empty()) return;
  result.count("counts against the baseline");
  if (const auto difference = first_difference(baseline, result.figures))
    result.fail("the counts, against " + earlier.string(), *difference);
}

}  // namespace plangate::gates
