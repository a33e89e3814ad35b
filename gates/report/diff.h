// SPDX-License-Identifier: Apache-2.0
// What changed between two reports or two results of `bench`, and its forms. docs/diff.md says what
// counts as worse.
#pragma once

#include <string>
#include <vector>

#include "bench/result.h"
#include "gates/report/html.h"

namespace plangate::gates {

// The share by which a figure may move before that is called worse or better.
inline constexpr double kDiffThreshold = 0.05;

// Both are in the order in which they are shown.
enum class Effect { kWorse, kChanged, kBetter, kSame };
constexpr auto enum_names(Effect /*unused*/) { return names("worse", "changed", "better", "same"); }
enum class Topic { kVerdict, kOutcome, kWaiver, kModel, kTarget, kBudget, kBound, kFigure, kRun };
constexpr auto enum_names(Topic /*unused*/) {
  return names("verdict", "outcome", "waiver", "model", "target", "budget", "bound", "figure",
               "run");
}

// The text is not escaped.
struct Change {
  Effect effect;
  Topic topic;
  std::string subject;  // Empty if it is of the whole.
  std::string what;
  std::string before;
  std::string after;

  bool operator==(const Change&) const = default;
};

// A row that has a figure in both results.
struct SpeedChange {
  Effect effect;
  bench::Reading before;
  bench::Reading after;
  bench::Interval ratio;  // After, over before.
  bool has_interval;
};

struct Diff {
  // Keeps the changes in the order of showing. Ignores a repeat, and equal values.
  void add(Change change);
  [[nodiscard]] bool is_worse() const;

  std::string kind;  // "report" or "bench"
  std::string before;
  std::string after;
  double threshold = kDiffThreshold;
  std::vector<Change> changes;
  std::vector<SpeedChange> speeds;
};

[[nodiscard]] Json to_json(const Diff& diff);
[[nodiscard]] std::string to_text(const Diff& diff);
// These two have no title. Their own headings are of the third level.
[[nodiscard]] std::string to_markdown(const Diff& diff);
[[nodiscard]] html::Markup to_markup(const Diff& diff);

}  // namespace plangate::gates
