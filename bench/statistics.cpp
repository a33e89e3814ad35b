// SPDX-License-Identifier: Apache-2.0
#include "bench/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>

namespace plangate::bench {
namespace {

double mean(std::span<const double> samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

double student_975(std::size_t freedom) {
  constexpr std::array kTable{12.706, 4.303, 3.182, 2.776, 2.571,
                              2.447,  2.365, 2.306, 2.262, 2.228};
  // Past the table, the start of its series in 1 / freedom is good to 0.002.
  const auto v = static_cast<double>(freedom);
  return freedom <= kTable.size() ? kTable[freedom - 1] : 1.96 + 2.372 / v + 2.823 / (v * v);
}

}  // namespace

double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

double spread(std::span<const double> samples) {
  const double centre = mean(samples);
  double squares = 0;
  for (const double sample : samples) squares += (sample - centre) * (sample - centre);
  return samples.size() < 2 ? 0 : std::sqrt(squares / static_cast<double>(samples.size() - 1));
}

Ratio paired_ratio(std::span<const double> ours, std::span<const double> theirs) {
  std::vector<double> logs(ours.size());
  for (std::size_t i = 0; i < logs.size(); ++i) logs[i] = std::log(ours[i] / theirs[i]);
  const double centre = mean(logs);
  const double reach =
      student_975(logs.size() - 1) * spread(logs) / std::sqrt(static_cast<double>(logs.size()));
  return {std::exp(centre), std::exp(centre - reach), std::exp(centre + reach)};
}

}  // namespace plangate::bench
