// SPDX-License-Identifier: Apache-2.0
#include "bench/statistics.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <numeric>

namespace plangate::bench {
namespace {

// The probability that |t| < sqrt(freedom) * tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4.
double student_within(double angle, std::size_t freedom) {
  const bool odd = freedom % 2 == 1;
  double sum = 0;
  double term = odd ? std::cos(angle) : 1;
  for (std::size_t power = odd ? 1 : 0; power + 2 <= freedom; power += 2) {
    sum += term;
    term *= std::pow(std::cos(angle), 2) * static_cast<double>(power + 1) /
            static_cast<double>(power + 2);
  }
  return odd ? 2 / std::numbers::pi * (angle + std::sin(angle) * sum) : std::sin(angle) * sum;
}

}  // namespace

double mean(std::span<const double> samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

double student_quantile(double probability, std::size_t freedom) {
  double low = 0;
  double high = std::numbers::pi / 2;
  while (high - low > 1e-12) {
    const double middle = (low + high) / 2;
    (student_within(middle, freedom) < 2 * probability - 1 ? low : high) = middle;
  }
  return std::sqrt(static_cast<double>(freedom)) * std::tan(low);
}

Interval mean_interval(std::span<const double> samples) {
  const double centre = mean(samples);
  const double reach = student_quantile(0.975, samples.size() - 1) * spread(samples) /
                       std::sqrt(static_cast<double>(samples.size()));
  return {centre, centre - reach, centre + reach};
}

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

Interval paired_ratio(std::span<const double> ours, std::span<const double> theirs) {
  std::vector<double> logs(ours.size());
  for (std::size_t i = 0; i < logs.size(); ++i) logs[i] = std::log(ours[i] / theirs[i]);
  const Interval found = mean_interval(logs);
  return {std::exp(found.value), std::exp(found.low), std::exp(found.high)};
}

}  // namespace plangate::bench
