// SPDX-License-Identifier: Apache-2.0
#include "gates/release/figure_diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "gates/report/metrics.h"

namespace plangate::gates {
namespace {

enum class Sense {
  kHidden,   // It follows from the budget, is timing noise, or is compared elsewhere.
  kNeutral,  // Any figure that has no rule.
  kNoMore,   // A count that also falls when work moves to the host, which is no gain.
  kFewer,    // For counts and flags, in which any move matters.
  kMore,
  kSmaller,  // For measures, which may move within the threshold.
  kLarger,
};

struct FigureRule {
  std::string_view gate;  // Empty for any.
  std::string_view key;   // At any depth, with all below it. Empty for any.
  Sense sense;
};

// The first that matches decides.
constexpr auto kFigureRules = std::to_array<FigureRule>({
    {"", "launches_per_token", Sense::kNoMore},
    {"", "layer_launches_per_token", Sense::kNoMore},
    {"", "submissions_per_token", Sense::kNoMore},
    {"", "flushes_subnormals", Sense::kFewer},
    {"cost", "", Sense::kHidden},
    {"kernels", "", Sense::kHidden},
    {"batch", "", Sense::kHidden},
    {"plan", "routes", Sense::kHidden},
    {"", "tokens", Sense::kHidden},
    {"forward", "ops_compared", Sense::kHidden},
    {"forward", "greedy_texts", Sense::kHidden},
    {"forward", "kld", Sense::kSmaller},
    {"codec", "lossless", Sense::kMore},
    {"math", "bounds", Sense::kHidden},
    {"math", "float_path", Sense::kHidden},
    {"math", "layer_errors", Sense::kHidden},
    {"math", "mean_kld", Sense::kSmaller},
    {"math", "p99_kld", Sense::kSmaller},
    {"math", "perplexity", Sense::kSmaller},
    {"math", "top1_agreement", Sense::kLarger},
    {"math", "packed_snr", Sense::kLarger},
    {"kv", "without_rotation", Sense::kHidden},
    {"kv", "all", Sense::kSmaller},
    {"draft", "mean_accepted_length", Sense::kLarger},
    {"deploy", "snr", Sense::kLarger},
    {"", "outputs", Sense::kHidden},
    {"", "exact_outputs", Sense::kHidden},
    {"", "unsupported", Sense::kFewer},
    {"probe", "sum_bits", Sense::kMore},
    {"probe", "x_bits", Sense::kMore},
    {"probe", "w_bits", Sense::kMore},
    {"probe", "result_bits", Sense::kMore},
    {"probe", "flushes_inputs", Sense::kFewer},
    {"probe", "flushes_results", Sense::kFewer},
});

// `path` is the figure's keys, each between full stops.
Sense sense_of(std::string_view gate, const std::string& path) {
  for (const FigureRule& rule : kFigureRules) {
    if ((rule.gate.empty() || rule.gate == gate) &&
        (rule.key.empty() || path.find(fmt::format(".{}.", rule.key)) != std::string::npos))
      return rule.sense;
  }
  return Sense::kNeutral;
}

struct FigureValue {
  std::string text;
  std::optional<double> number;
};

void flatten_figures(const Field& object, const std::string& path,
                     std::map<std::string, FigureValue>& all) {
  for (const auto& [key, field] : object.members()) {
    const Json& value = field.json();
    const std::string own = fmt::format("{}{}.", path, key);
    if (value.get<Json::Object>() != nullptr) {
      flatten_figures(field, own, all);
    } else if (value.get<double>() != nullptr ||
               (value.is_null() && object.find(fmt::format("{}_is", key)))) {
      all[own] = {fmt::format("{:.4g}", figure_in(object, key)), figure_in(object, key)};
    } else if (value.get<std::int64_t>() != nullptr) {
      all[own] = {value.dump_compact(), field.number()};
    } else if (const bool* flag = value.get<bool>()) {
      all[own] = {value.dump_compact(), *flag ? 1 : 0};
    } else {
      all[own] = {value.get<std::string>() != nullptr ? field.string() : value.dump_compact()};
    }
  }
}

Effect effect_on(Sense sense, const FigureValue& before, const FigureValue& after,
                 double threshold) {
  // These are an audit's findings on stability.
  if (before.text == "stable") return Effect::kWorse;
  if (after.text == "stable") return Effect::kBetter;
  if (sense == Sense::kNeutral || !before.number || !after.number) return Effect::kChanged;
  const double rise = *after.number - *before.number;
  if (sense >= Sense::kSmaller && std::isfinite(rise) &&
      std::abs(rise) <= threshold * std::abs(*before.number))
    return Effect::kChanged;
  const bool gained = sense == Sense::kMore || sense == Sense::kLarger ? rise > 0 : rise < 0;
  if (!gained) return Effect::kWorse;
  return sense == Sense::kNoMore ? Effect::kChanged : Effect::kBetter;
}

// A fallback to the host passes the plan gate, and leaves less for the target's gates to test.
void compare_routes(const Field& before, const Field& after, const std::string& job, Diff& diff) {
  const auto executors = [](const Field& figures) {
    std::map<std::string, std::set<std::string>> by_op;
    for (const Field& route : figures.items_in("routes"))
      by_op[route.at("op").string()].insert(route.at("executor").string());
    return by_op;
  };
  const auto now = executors(after);
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> moved;
  for (const auto& [op, was] : executors(before)) {
    if (now.contains(op)) moved[{join(was, " and "), join(now.at(op), " and ")}].push_back(op);
  }
  for (const auto& [move, ops] : moved)
    diff.add({move.first == "target" || move.second == "host" ? Effect::kWorse : Effect::kBetter,
              Topic::kFigure, job, "executor of " + join(ops), move.first, move.second});
}

// Shown only if it has moved by more than the threshold, and judged only if the intervals agree.
void compare_speed(const Field& before, const Field& after, const std::string& job, Diff& diff) {
  if (!before.find("tokens_per_second") || !after.find("tokens_per_second")) return;
  const auto seconds = [](const Field& figures, const char* end) {
    const bool is_modelled = figures.at("basis").string() == "modelled";
    return figures.at("waiting_seconds_per_token").at(end).number() +
           (is_modelled ? 0 : figures.at("host_seconds_per_token").at(end).number());
  };
  const auto words = [](const Field& figures) {
    return fmt::format("{:.4g} ({})", figures.at("tokens_per_second").number(),
                       figures.at("basis").string());
  };
  if (std::abs(seconds(before, "value") / seconds(after, "value") - 1) <= diff.threshold) return;
  const Effect effect =
      seconds(before, "high") < seconds(after, "low") * (1 - diff.threshold)   ? Effect::kWorse
      : seconds(before, "low") > seconds(after, "high") * (1 + diff.threshold) ? Effect::kBetter
                                                                               : Effect::kChanged;
  diff.add({effect, Topic::kFigure, job, "tokens_per_second", words(before), words(after)});
}

}  // namespace

void compare_figures(const Standing& before, const Standing& after, Diff& diff) {
  const Field old_figures = before.result.value().at("figures");
  const Field new_figures = after.result.value().at("figures");
  if (after.gate == "plan") compare_routes(old_figures, new_figures, after.job(), diff);
  if (after.gate == "cost") compare_speed(old_figures, new_figures, after.job(), diff);
  std::map<std::string, FigureValue> was;
  std::map<std::string, FigureValue> now;
  flatten_figures(old_figures, ".", was);
  flatten_figures(new_figures, ".", now);
  for (const auto& [path, value] : was) {
    const Sense sense = sense_of(after.gate, path);
    const auto found = now.find(path);
    if (sense == Sense::kHidden || found == now.end()) continue;
    diff.add({effect_on(sense, value, found->second, diff.threshold), Topic::kFigure, after.job(),
              path.substr(1, path.size() - 2), value.text, found->second.text});
  }
}

}  // namespace plangate::gates
