// SPDX-License-Identifier: Apache-2.0
#include "gates/report/metrics.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>

#include "engine/text/perplexity.h"

namespace plangate {
namespace {

constexpr int kDroppedBits = 13;  // What is left gives a magnitude to one part in 1,024.
constexpr double kPercentile = 0.999;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

void Comparison::add_rows(std::span<const float> reference, std::span<const float> output,
                          std::size_t width, ThreadPool& pool) {
  std::vector<double> divergences(reference.size() / width);
  pool.for_each(divergences.size(), [&](std::size_t row, std::size_t /*thread*/) {
    divergences[row] =
        kl_divergence(reference.subspan(row * width, width), output.subspan(row * width, width));
  });
  rows_ += static_cast<double>(divergences.size());
  divergence_ = std::accumulate(divergences.begin(), divergences.end(), divergence_);
  add_errors(reference, output);
}

void Comparison::add_errors(std::span<const float> reference, std::span<const float> output) {
  by_size_.resize(std::size_t{1} << (31 - kDroppedBits));
  count_ += static_cast<double>(reference.size());
  for (std::size_t i = 0; i < reference.size(); ++i) {
    // A masked logit is no error, if both sides mask it.
    if (std::isnan(reference[i]) ? std::isnan(output[i])
                                 : std::isinf(reference[i]) && output[i] == reference[i]) {
      ++by_size_[0];
      continue;
    }
    const double error = double{output[i]} - reference[i];
    const double square = error * error;
    signal_ += double{reference[i]} * reference[i];
    magnitude_ += std::abs(error);
    powers_[0] += error;
    powers_[1] += square;
    powers_[2] += square * error;
    powers_[3] += square * square;
    ++by_size_[(std::bit_cast<std::uint32_t>(output[i] - reference[i]) & 0x7fffffff) >>
               kDroppedBits];
  }
}

double Comparison::top_percentile() const {
  double seen = 0;
  std::uint32_t bin = 0;
  while ((seen += static_cast<double>(by_size_.at(bin))) < kPercentile * count_) ++bin;
  return std::bit_cast<float>(bin << kDroppedBits);
}

double Comparison::value(Metric metric) const {
  const double mean = powers_[0] / count_;
  const double variance = powers_[1] / count_ - mean * mean;
  switch (metric) {
    case Metric::kSnr:
      return powers_[1] == 0 ? kInfinity : 10 * std::log10(signal_ / powers_[1]);
    case Metric::kMse:
      return powers_[1] / count_;
    case Metric::kMae:
      return magnitude_ / count_;
    case Metric::kKld:
      return divergence_ / rows_;
    case Metric::kKurtosis:
      return ((powers_[3] - 4 * mean * powers_[2] + 6 * mean * mean * powers_[1]) / count_ -
              3 * std::pow(mean, 4)) /
             (variance * variance);
    case Metric::kPercentileMax:
      return top_percentile();
    default:
      throw std::logic_error("that metric is not a comparison");
  }
}

// Of equal scores the lowest index wins, as it does for a caller that takes the greatest.
void Classification::add_row(std::span<const float> scores, std::size_t label) {
  std::size_t ahead = 0;
  for (std::size_t i = 0; i < scores.size(); ++i)
    ahead +=
        i != label && (i < label ? !(scores[i] < scores[label]) : !(scores[i] <= scores[label]))
            ? 1
            : 0;
  ++rows_;
  top1_ += ahead == 0 ? 1 : 0;
  top5_ += ahead < 5 ? 1 : 0;
  classes_[label].right += ahead == 0 ? 1 : 0;
  ++classes_[label].present;
  ++classes_[std::ranges::max_element(scores) - scores.begin()].chosen;
}

double Classification::value(Metric metric) const {
  if (metric != Metric::kF1) return (metric == Metric::kTop5 ? top5_ : top1_) / rows_;
  double sum = 0;
  for (const auto& [label, own] : classes_) sum += 2 * own.right / (own.chosen + own.present);
  return sum / static_cast<double>(classes_.size());
}

void put_figure(Json& object, std::string_view key, double value) {
  object[key] = std::isfinite(value) ? Json(value) : Json();
  if (!std::isfinite(value))
    object[std::string(key) + "_is"] = std::isnan(value) ? "undefined"
                                       : value > 0       ? "infinity"
                                                         : "-infinity";
}

double figure_in(const Field& object, std::string_view key) {
  const std::string other = object.string_or(std::string(key) + "_is", "");
  return object.number_or(key, other == "infinity"    ? kInfinity
                               : other == "-infinity" ? -kInfinity
                                                      : std::numeric_limits<double>::quiet_NaN());
}

}  // namespace plangate
