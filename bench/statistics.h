// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>
#include <vector>

namespace plangate::bench {

// These require at least one sample.
[[nodiscard]] double mean(std::span<const double> samples);
[[nodiscard]] double median(std::vector<double> samples);
// The sample standard deviation; 0 for one sample.
[[nodiscard]] double spread(std::span<const double> samples);

struct Interval {
  double value = 0;
  double low = 0;
  double high = 0;
};

// The value that Student's t is under with that probability. Requires some freedom.
[[nodiscard]] double student_quantile(double probability, std::size_t freedom);
// With Student's 95% interval. Requires at least two samples.
[[nodiscard]] Interval mean_interval(std::span<const double> samples);

// The geometric mean of ours[i] / theirs[i], with Student's 95% interval. Pairing cancels the
// drift that both engines saw in one round. Requires at least two pairs.
[[nodiscard]] Interval paired_ratio(std::span<const double> ours, std::span<const double> theirs);
// The ratio of the geometric means of two separate runs, with Welch's 95% interval. Requires at
// least two samples of each.
[[nodiscard]] Interval unpaired_ratio(std::span<const double> ours, std::span<const double> theirs);

}  // namespace plangate::bench
