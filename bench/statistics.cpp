// SPDX-License-Identifier: Apache-2.0
#include "bench/statistics.h"

#include <boost/math/distributions/students_t.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <utility>

namespace plangate::bench {

double mean(std::span<const double> samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

double student_quantile(double probability, std::size_t freedom) {
  return quantile(boost::math::students_t(static_cast<double>(freedom)), probability);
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

Interval unpaired_ratio(std::span<const double> ours, std::span<const double> theirs) {
  double difference = 0;
  double variance = 0;
  double doubt = 0;  // The denominator of Satterthwaite's degrees of freedom.
  for (const auto& [samples, sign] : {std::pair{ours, 1}, {theirs, -1}}) {
    std::vector<double> logs(samples.size());
    std::ranges::transform(samples, logs.begin(), [](double each) { return std::log(each); });
    const auto count = static_cast<double>(logs.size());
    const double of_mean = spread(logs) * spread(logs) / count;
    difference += sign * mean(logs);
    variance += of_mean;
    doubt += of_mean * of_mean / (count - 1);
  }
  const double reach = doubt == 0
                           ? 0
                           : quantile(boost::math::students_t(variance * variance / doubt), 0.975) *
                                 std::sqrt(variance);
  return {std::exp(difference), std::exp(difference - reach), std::exp(difference + reach)};
}

}  // namespace plangate::bench
