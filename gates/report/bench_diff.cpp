// SPDX-License-Identifier: Apache-2.0
#include "gates/report/bench_diff.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <set>
#include <string>
#include <vector>

namespace plangate::gates {
namespace {

using bench::Reading;

struct RowLabel {
  const char* what;
  Topic topic;
  std::string (*of)(const Reading&);
};

constexpr std::array kRowLabels{
    RowLabel{"model", Topic::kModel, [](const Reading& row) { return row.model; }},
    RowLabel{"weights", Topic::kModel, [](const Reading& row) { return row.weights; }},
    RowLabel{"cache", Topic::kModel, [](const Reading& row) { return row.kv; }},
    RowLabel{"target", Topic::kTarget, [](const Reading& row) { return row.target; }},
    RowLabel{"threads", Topic::kRun,
             [](const Reading& row) { return std::to_string(row.threads); }},
    RowLabel{"processor", Topic::kRun, [](const Reading& row) { return row.processor; }},
    RowLabel{"plangate", Topic::kRun, [](const Reading& row) { return row.version; }}};

// The labels that rows must share to be compared. One that has a single value in each result is
// not among them: it is what was changed, as when two packs or two machines are compared.
std::vector<RowLabel> pairing_labels(const bench::Result& before, const bench::Result& after,
                                     Diff& diff) {
  std::vector<RowLabel> labels;
  for (const RowLabel& label : kRowLabels) {
    const auto values = [&](const bench::Result& result) {
      const std::vector<std::string> all = collect(result.rows, label.of);
      return std::set(all.begin(), all.end());
    };
    const std::set<std::string> was = values(before);
    const std::set<std::string> now = values(after);
    if (was.size() == 1 && now.size() == 1) {
      diff.add({Effect::kChanged, label.topic, "", label.what, *was.begin(), *now.begin()});
    } else {
      labels.push_back(label);
    }
  }
  return labels;
}

SpeedChange speed_change(const Reading& before, const Reading& after, double threshold) {
  const bool has_interval = before.samples.size() > 1 && after.samples.size() > 1;
  const auto log_mean = [](const Reading& row) {
    return bench::mean(collect(row.samples, [](double each) { return std::log(each); }));
  };
  const double plain = std::exp(log_mean(after) - log_mean(before));
  const bench::Interval ratio = has_interval ? bench::unpaired_ratio(after.samples, before.samples)
                                             : bench::Interval{plain, plain, plain};
  const Effect effect = ratio.high < 1 - threshold  ? Effect::kWorse
                        : ratio.low > 1 + threshold ? Effect::kBetter
                        : ratio.low >= 1 - threshold && ratio.high <= 1 + threshold
                            ? Effect::kSame
                            : Effect::kChanged;
  return {effect, before, after, ratio, has_interval};
}

std::string row_state(const Reading& row) {
  return row.has_figure() ? "verified" : "no figure: " + row.problem;
}

void compare_rows(const Reading& before, const Reading& after, Diff& diff) {
  diff.add({before.has_figure()  ? Effect::kWorse
            : after.has_figure() ? Effect::kBetter
                                 : Effect::kChanged,
            Topic::kOutcome, after.title(), "row", row_state(before), row_state(after)});
  diff.add({after.basis > before.basis ? Effect::kWorse : Effect::kBetter, Topic::kTarget,
            after.target, "basis", std::string(name_of(before.basis)),
            std::string(name_of(after.basis))});
  if (before.has_figure() && after.has_figure())
    diff.speeds.push_back(speed_change(before, after, diff.threshold));
}

}  // namespace

void compare_results(const bench::Result& before, const bench::Result& after, Diff& diff) {
  const std::vector<RowLabel> labels = pairing_labels(before, after, diff);
  const auto alike = [&](const Reading& a, const Reading& b) {
    return a.test == b.test && std::ranges::all_of(labels, [&](const RowLabel& label) {
             return label.of(a) == label.of(b);
           });
  };
  std::vector<Reading> unpaired = after.rows;
  for (const Reading& row : before.rows) {
    const auto found =
        std::ranges::find_if(unpaired, [&](const Reading& other) { return alike(row, other); });
    if (found == unpaired.end()) {
      diff.add({Effect::kWorse, Topic::kOutcome, row.title(), "row", row_state(row), "not timed"});
      continue;
    }
    compare_rows(row, *found, diff);
    unpaired.erase(found);
  }
  for (const Reading& row : unpaired)
    diff.add({row.has_figure() ? Effect::kChanged : Effect::kWorse, Topic::kOutcome, row.title(),
              "row", "not timed", row_state(row)});
  std::stable_sort(diff.speeds.begin(), diff.speeds.end(),
                   [](const SpeedChange& a, const SpeedChange& b) { return a.effect < b.effect; });
}

}  // namespace plangate::gates
