// SPDX-License-Identifier: Apache-2.0
// The formulas of docs/experiments.md.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "engine/base/json.h"
#include "engine/base/thread_pool.h"

namespace plangate {

enum class Metric {
  kSnr,
  kMse,
  kMae,
  kKld,
  kKurtosis,
  kPercentileMax,
  kPerplexity,
  kTop1,
  kTop5,
  kAccuracy,
  kF1,
  kPairAccuracy
};
constexpr auto enum_names(Metric /*unused*/) {
  return names("SNR", "MSE", "MAE", "KLD", "KURTOSIS", "PCTL_MAX", "PPL", "TOP1_ACCURACY",
               "TOP5_ACCURACY", "ACCURACY", "F1", "PAIR_ACCURACY");
}
constexpr bool is_comparison(Metric metric) { return metric < Metric::kPerplexity; }

// Outputs against a reference's, a row at a time.
class Comparison {
 public:
  void add_rows(std::span<const float> reference, std::span<const float> output, std::size_t width,
                ThreadPool& pool);
  // Requires a comparison. Equal outputs have an infinite SNR, and a kurtosis that is NaN.
  [[nodiscard]] double value(Metric metric) const;

 private:
  void add_errors(std::span<const float> reference, std::span<const float> output);
  [[nodiscard]] double top_percentile() const;

  double rows_ = 0;
  double count_ = 0;
  double divergence_ = 0;
  double signal_ = 0;
  double magnitude_ = 0;
  std::array<double, 4> powers_{};    // Sums of the error, its square, and so on.
  std::vector<std::size_t> by_size_;  // Counts of errors, by the top bits of their magnitude.
};

// Rows of scores against their labels.
class Classification {
 public:
  // Requires a label under the number of scores.
  void add_row(std::span<const float> scores, std::size_t label);
  // Requires one of the accuracies, or F1. Each is from 0 to 1.
  [[nodiscard]] double value(Metric metric) const;

 private:
  struct Class {
    double right = 0;
    double chosen = 0;
    double present = 0;
  };

  double rows_ = 0;
  double top1_ = 0;
  double top5_ = 0;
  std::map<std::size_t, Class> classes_;
};

// JSON has no number for infinity or NaN: they are null, and the key with `_is` added says which.
void put_figure(Json& object, std::string_view key, double value);
// The inverse, for an object that has the key.
[[nodiscard]] double figure_in(const Field& object, std::string_view key);

}  // namespace plangate
