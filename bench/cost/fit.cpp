// SPDX-License-Identifier: Apache-2.0
#include "bench/cost/fit.h"

#include <algorithm>
#include <cmath>

namespace plangate::bench {
namespace {

// Drift ties each batch to the next, which narrows an interval; the longer they are, the less so.
// A comparison reaches far into the tail of Student's t, where few batches would cost too much.
constexpr std::size_t kFitBatches = 5;
constexpr std::size_t kLevelBatches = 12;
constexpr double kFalseAlarms = 0.005;

std::vector<double> batch_means(std::span<const double> by_round, std::size_t most) {
  const std::size_t batches = std::min(most, by_round.size());
  std::vector<double> means(batches);
  for (std::size_t i = 0; i < batches; ++i) {
    const std::size_t first = i * by_round.size() / batches;
    means[i] = mean(by_round.subspan(first, (i + 1) * by_round.size() / batches - first));
  }
  return means;
}

}  // namespace

CostFit fit_cost(const Timings& timings) {
  // Noise grows with the time, so each shape is weighted by its own mean.
  const std::vector<Timing>& shapes = timings.front();
  std::vector<double> weights(shapes.size());
  double total = 0;
  double centre = 0;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    double sum = 0;
    for (const std::vector<Timing>& round : timings) sum += round[i].seconds;
    total += weights[i] = 1 / std::max(sum * sum, 1e-30);
    centre += weights[i] * shapes[i].rows;
  }
  centre /= total;
  const bool varies = std::ranges::any_of(
      shapes, [&](const Timing& shape) { return shape.rows != shapes.front().rows; });
  std::vector<double> fixed;
  std::vector<double> per_row;
  for (const std::vector<Timing>& round : timings) {
    double level = 0;
    double rise = 0;
    double run = 0;
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const double offset = shapes[i].rows - centre;
      level += weights[i] * round[i].seconds / total;
      rise += weights[i] * offset * round[i].seconds;
      run += weights[i] * offset * offset;
    }
    per_row.push_back(varies ? rise / run : 0);
    fixed.push_back(level - centre * per_row.back());
  }
  return {mean_interval(batch_means(fixed, kFitBatches)),
          mean_interval(batch_means(per_row, kFitBatches))};
}

Level level_of(const Timings& timings, std::span<const double> yardstick) {
  std::vector<double> logs(timings.size());
  for (std::size_t round = 0; round < timings.size(); ++round) {
    for (const Timing& timing : timings[round])
      logs[round] +=
          std::log(std::max(timing.seconds, 1e-12)) / static_cast<double>(timings[round].size());
    if (!yardstick.empty()) logs[round] -= std::log(yardstick[round]);
  }
  const std::vector<double> means = batch_means(logs, kLevelBatches);
  return {mean(means), std::pow(spread(means), 2) / static_cast<double>(means.size()), means.size(),
          timings.size()};
}

Comparison compare_levels(const Level& baseline, const Level& now, double threshold,
                          std::size_t comparisons) {
  const double change = now.mean - baseline.mean;
  const double variance = baseline.variance + now.variance;
  // Welch's degrees of freedom.
  const auto share = [&](const Level& level) {
    return std::pow(level.variance / variance, 2) / static_cast<double>(level.batches - 1);
  };
  const std::size_t freedom =
      variance > 0
          ? std::max<std::size_t>(1, std::lround(std::floor(1 / (share(baseline) + share(now)))))
          : 1;
  const double reach =
      student_quantile(1 - kFalseAlarms / static_cast<double>(comparisons), freedom) *
      std::sqrt(variance);
  const double limit = std::log1p(threshold);
  const double gap = std::max({std::abs(change - limit), limit / 2, 1e-3});
  const auto rounds = static_cast<double>(std::max(baseline.rounds, now.rounds));
  return {change - reach > limit + 1e-9    ? Trend::kSlower
          : change + reach <= limit + 1e-9 ? Trend::kWithin
                                           : Trend::kUndecided,
          {std::exp(change), std::exp(change - reach), std::exp(change + reach)},
          static_cast<std::size_t>(
              std::min(1e9, std::ceil(rounds * std::max(2.0, std::pow(reach / gap, 2)))))};
}

}  // namespace plangate::bench
