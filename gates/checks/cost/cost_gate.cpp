// SPDX-License-Identifier: Apache-2.0
// What each submission costs, and whether that has grown since a baseline.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "gates/checks/cost/baseline.h"
#include "gates/checks/cost/sampler.h"

namespace plangate::gates {
namespace {

constexpr const char* kInPrograms = "a token in programs";

Json to_json(const bench::Interval& interval) {
  return Json::object({{"value", interval.value}, {"low", interval.low}, {"high", interval.high}});
}

std::string in_ms(const bench::Interval& seconds) {
  return fmt::format("{:.3g} ms ({:.3g} to {:.3g})", 1e3 * seconds.value, 1e3 * seconds.low,
                     1e3 * seconds.high);
}

Json counts_of(const CostSamples& samples) {
  Json passes = Json::object();
  for (std::size_t i = 0; i < samples.shapes.size(); ++i) {
    Json pass = Json::object({{"submissions", samples.ledgers[i].submissions}});
    for (const auto& [key, counts] : samples.ledgers[i].entries) {
      pass[fmt::format("{} in {} of {}, on the {}", name_of(key.op), name_of(key.role),
                       name_of(key.component), name_of(key.executor))] =
          Json::object({{"launches", counts.launches},
                        {"rows", counts.rows},
                        {"kernel_rows", counts.kernel_rows},
                        {"bytes", counts.weight_bytes}});
    }
    passes[fmt::format("{} rows after {}", samples.shapes[i].rows, samples.shapes[i].depth)] = pass;
  }
  return passes;
}

std::map<std::string, bench::Level> levels_of(const Plan& plan, const CostSamples& samples) {
  std::map<std::string, bench::Level> levels;
  for (const auto& [role, timings] : samples.by_role) {
    for (const Component component : all_of_enum<Component>()) {
      bench::Timings own(timings.size());
      for (std::size_t i = 0; i < samples.shapes.size(); ++i) {
        for (std::size_t round = 0;
             plan.component_for(samples.shapes[i].rows) == component && round < own.size(); ++round)
          own[round].push_back(timings[round][i]);
      }
      if (!own.front().empty())
        levels[fmt::format("{} in {}", name_of(role), name_of(component))] =
            bench::level_of(own, samples.yardstick);
    }
  }
  return levels;
}

// A role's fixed cost may be the submission's or its weights' streaming, and a fit cannot tell
// which. The least that one submission would save is the smallest fixed cost each time; the most is
// all of it.
void report_fits(const Plan& plan, const CostSamples& samples, Result& result) {
  Json::Array roles;
  double submissions = 0;
  double least_fixed = INFINITY;
  double all_fixed = 0;
  double on_prefill_kernels = 0;
  for (const auto& [role, timings] : samples.by_role) {
    const bench::CostFit fit = bench::fit_cost(timings);
    const double count = samples.submissions.at(role);
    submissions += count;
    least_fixed = std::clamp(fit.fixed.low, 0.0, least_fixed);
    all_fixed +=
        count * std::clamp(fit.fixed.high, 0.0, bench::median(samples.waiting_seconds) / count);
    on_prefill_kernels += count * (fit.fixed.value + static_cast<double>(plan.policy.prefill_rows) *
                                                         fit.per_row.value);
    roles.push_back(Json::object({{"role", role},
                                  {"submissions_per_token", count},
                                  {"fixed_seconds", to_json(fit.fixed)},
                                  {"per_row_seconds", to_json(fit.per_row)}}));
    result.notes.push_back(fmt::format("{:<10} {:>3} x [{} + rows x {}]", name_of(role), count,
                                       in_ms(fit.fixed), in_ms(fit.per_row)));
  }
  std::size_t layer_launches = 0;
  for (const auto& [key, counts] : samples.ledgers.front().entries)
    layer_launches +=
        key.executor == Executor::kTarget && key.role != Role::kHead ? counts.launches : 0;
  const bench::Interval waiting = bench::mean_interval(samples.waiting_seconds);
  const bench::Interval host = bench::mean_interval(samples.host_seconds);
  const double host_share = samples.basis == Basis::kModelled ? 0 : host.value;
  const auto gain = [&](double fixed) {
    const double saved = std::min(fixed, waiting.value) * (1 - 1 / submissions);
    return (waiting.value + host_share) / (waiting.value + host_share - saved);
  };
  const double least_gain = gain(least_fixed * submissions);
  const double most_gain = std::max(least_gain, gain(all_fixed));
  result.figures = Json::object(
      {{"basis", samples.basis},
       {"rounds", samples.waiting_seconds.size()},
       {"tokens_per_second", 1 / (waiting.value + host_share)},
       {"roles", roles},
       {"layer_launches_per_token", layer_launches},
       {"submissions_per_token", submissions},
       {"waiting_seconds_per_token", to_json(waiting)},
       {"host_seconds_per_token", to_json(host)},
       {"slowdown_on_prefill_kernels", on_prefill_kernels / waiting.value},
       {"gain_from_one_submission", Json::object({{"low", least_gain}, {"high", most_gain}})}});
  result.notes.push_back(fmt::format(
      "one submission a token would be {:.2f} to {:.2f} times as fast; on {}-row kernels, the wait "
      "would be {:.2g} times as long",
      least_gain, most_gain, plan.policy.prefill_rows, on_prefill_kernels / waiting.value));
  result.summary = fmt::format(
      "a token waits {} for {} layer launches and the head ({}), and takes the host {:.3g} ms "
      "(measured)",
      in_ms(waiting), layer_launches, name_of(samples.basis), 1e3 * host.value);
}

void add_programs(const ProgramCosts& programs, CostBaseline& now, Result& result) {
  const bench::Interval seconds = bench::mean_interval(programs.seconds);
  const double gain = 1 / seconds.value / now.tokens_per_second.value();
  result.figures["programs"] = Json::object({{"submissions_per_token", programs.submissions},
                                             {"seconds_per_token", to_json(seconds)},
                                             {"gain", gain}});
  result.notes.push_back(fmt::format(
      "those are single steps; in programs, a token takes {} in {} submission{}, and is {:.2f} "
      "times as fast",
      in_ms(seconds), programs.submissions, programs.submissions == 1 ? "" : "s", gain));
  now.counts[kInPrograms] = Json::object({{"submissions", programs.submissions}});
  now.levels[kInPrograms] = bench::level_of(collect(programs.seconds,
                                                    [](double each) {
                                                      return std::vector{bench::Timing{1, each}};
                                                    }),
                                            programs.yardstick);
}

// Fewer submissions are no regression, and a baseline from before there were programs has none of
// theirs.
Json as_baseline_would(Json counts, const Json& baseline) {
  if (baseline.find(kInPrograms) == nullptr)
    std::erase_if(counts.members(),
                  [](const Json::Member& pass) { return pass.first == kInPrograms; });
  for (auto& [name, pass] : counts.members()) {
    const Json* earlier = baseline.find(name);
    const Json* allowed = earlier != nullptr ? earlier->find("submissions") : nullptr;
    if (allowed != nullptr && allowed->get<std::int64_t>() != nullptr &&
        *pass["submissions"].get<std::int64_t>() < *allowed->get<std::int64_t>())
      pass["submissions"] = *allowed;
  }
  return counts;
}

void report_claims(const Plan& plan, const CostSamples& samples, Result& result) {
  result.claims = samples.claims;
  const std::vector<std::string> found =
      samples.claims.empty()
          ? std::vector<std::string>()
          : contradictions(samples, static_cast<double>(plan.weights_per_token()));
  result.figures["contradictions"] = Json::array(found);
  for (const std::string& each : found) result.notes.push_back("against its claims: " + each);
  if (!found.empty()) result.summary += "; its times go against its claims";
}

void compare_times(const CostBaseline& baseline, const CostBaseline& now, double threshold,
                   Result& result) {
  Json::Array changes;
  std::size_t needed = 0;
  std::vector<std::string> undecided;
  for (const auto& [op, level] : now.levels) {
    if (op == kInPrograms && !baseline.levels.contains(op)) continue;
    result.count("times against the baseline");
    if (!baseline.levels.contains(op)) {
      result.fail(op, "the baseline has no time for it");
      continue;
    }
    const bench::Comparison found =
        bench::compare_levels(baseline.levels.at(op), level, threshold, now.levels.size());
    changes.push_back(Json::object({{"op", op}, {"ratio", to_json(found.ratio)}}));
    const std::string change =
        fmt::format("{:+.1f}% ({:+.1f} to {:+.1f})", 100 * (found.ratio.value - 1),
                    100 * (found.ratio.low - 1), 100 * (found.ratio.high - 1));
    if (found.trend == bench::Trend::kSlower)
      result.fail(op, fmt::format("its time changed by {}, and the threshold is {}%", change,
                                  100 * threshold));
    if (found.trend != bench::Trend::kUndecided) continue;
    undecided.push_back(op);
    needed = std::max(needed, found.rounds_needed);
    result.notes.push_back(fmt::format("undecided: {}, {}", op, change));
  }
  result.figures["changes"] = changes;
  if (undecided.empty()) return;
  result.figures["rounds_needed"] = needed;
  result.undecided = fmt::format(
      "noise cannot decide {} of {} ops at {}%; that needs about --rounds {}, here and in the "
      "baseline",
      undecided.size(), now.levels.size(), 100 * threshold, needed);
}

}  // namespace

void cost_gate(const Context& context, Result& result) {
  const Options& options = context.options;
  const CostSamples samples = sample_costs(context);
  if (samples.by_role.empty()) {
    result.summary = "this plan submits nothing to the target";
    return;
  }
  for (std::size_t i = 0; i < samples.waiting_seconds.size() * samples.shapes.size(); ++i)
    result.count("timed passes");
  report_fits(context.plan(), samples, result);
  report_claims(context.plan(), samples, result);
  const Pack& pack = context.subject.pack;
  CostBaseline now{
      cost_identity(
          pack, *context.subject.open_target({context.pool, &pack.plan, pack.folder / "kernels"}),
          context.pool.size()),
      counts_of(samples), levels_of(pack.plan, samples),
      *result.figures["tokens_per_second"].get<double>()};
  if (const auto programs = sample_programs(context, samples)) add_programs(*programs, now, result);
  if (options.baseline.empty()) {
    result.recorded_only = true;
    result.notes.emplace_back(
        "it only recorded these figures: give --baseline to hold them to an earlier run");
  } else {
    const CostBaseline baseline = load_baseline(options.baseline);
    result.count("counts against the baseline");
    if (const auto difference =
            first_difference(baseline.counts, as_baseline_would(now.counts, baseline.counts)))
      return result.fail("the counts, against the baseline", *difference);
    if (!options.counts_only) {
      check_comparable(baseline, now.identity, options.baseline);
      if (baseline.tokens_per_second)
        result.figures["baseline_tokens_per_second"] = *baseline.tokens_per_second;
      compare_times(baseline, now, options.threshold, result);
    }
  }
  // A failed run must not become what later ones are held to.
  if (!options.save_baseline.empty() && result.failures.empty())
    save_baseline(now, options.save_baseline);
}

}  // namespace plangate::gates
