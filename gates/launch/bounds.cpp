// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/bounds.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "oracle/exact/math.h"

namespace plangate::gates {
namespace {

// An exponential may stop falling at about here, and still be called correct.
constexpr double kLeastWeight = 0x1p-100;
// Roundings that do not grow with the input: the exponential's, the reciprocal's and a few casts.
constexpr double kSoftmaxRoundings = 16;

// In place. Gives the place of the largest score.
std::size_t normalise_scores(std::vector<double>& scores) {
  const auto top = static_cast<std::size_t>(std::ranges::max_element(scores) - scores.begin());
  const double largest = scores[top];
  double total = 0;
  for (double& score : scores) {
    score = score - largest < -200 ? 0 : std::exp(score - largest);
    total += score;
  }
  for (double& score : scores) score /= total;
  return top;
}

// The error that all of a row's weights share, as a share of each.
double shared_error(std::span<const double> weights, std::size_t top, double top_score,
                    const Arithmetic& arithmetic) {
  std::size_t terms = 0;
  double lost = 0;
  for (const double weight : weights) {
    terms += weight > 0x1p-40 ? 1 : 0;
    lost += weight < arithmetic.negligible() ? weight : 0;
  }
  // A kernel may subtract the logarithm of the sum. With one winner, that is the score itself.
  const double logarithm = std::abs(top_score) + std::log(static_cast<double>(terms));
  return arithmetic.working.rounding() *
             (kSoftmaxRoundings + (terms > 1 && weights[top] < 1 ? 2 * logarithm : 0)) +
         4 * kFloatRounding * std::abs(top_score) + arithmetic.summing(terms) + lost;
}

std::vector<Dot> scores_of(std::span<const float> query, const KeyRows& rows) {
  const double gain = 1 / std::sqrt(static_cast<double>(query.size()));
  std::vector<Dot> scores(rows.count);
  for (std::size_t t = 0; t < rows.count; ++t) {
    const Dot dot = dot_in_doubles(query.data(), rows.keys + t * rows.stride, query.size());
    scores[t] = {dot.sum * gain, dot.magnitude * gain};
  }
  return scores;
}

std::vector<double> sums_of(std::span<const Dot> dots) {
  std::vector<double> sums(dots.size());
  std::ranges::transform(dots, sums.begin(), &Dot::sum);
  return sums;
}

}  // namespace

Grain::Grain(std::span<const float> values) {
  for (const float value : values) add(value);
}

void Grain::add(float value) {
  if (value == 0) return;
  const double magnitude = std::abs(value);
  const auto bits = std::bit_cast<std::uint64_t>(magnitude);
  // Clearing the lowest bit of the fraction takes away just the unit.
  const double rest = (bits << 12) == 0 ? 0 : std::bit_cast<double>(bits & (bits - 1));
  unit = std::min(unit, magnitude - rest);
  least = std::min(least, magnitude);
  most = std::max(most, magnitude);
  fractions_ |= std::bit_cast<std::uint32_t>(value);
  ++nonzero;
}

bool Grain::fits(const FloatType& type) const {
  return 24 - std::countr_zero(fractions_) <= type.bits && least >= type.least && most <= type.most;
}

int bits_of_sums(double sum, double magnitude, double unit) {
  const double units = (magnitude + std::abs(sum)) / 2 / unit;
  return units <= 1 ? 0 : std::ilogb(std::ceil(units) - 1) + 1;
}

double Arithmetic::summing(std::size_t terms) const {
  const auto additions = static_cast<double>(std::max<std::size_t>(terms, 1) - 1);
  return sums.rounding() * (varied ? std::min(additions, 4 * std::sqrt(additions)) : additions);
}

double Arithmetic::negligible() const { return std::max(2 * sums.rounding(), working.least); }

PLANGATE_CLONED Dot dot_in_doubles(const float* a, const float* b, std::size_t count) {
  constexpr std::size_t kLanes = 8;
  std::array<double, kLanes> sums{};
  std::array<double, kLanes> magnitudes{};
  const auto add = [&](std::size_t lane, std::size_t k) {
    const double term = static_cast<double>(a[k]) * b[k];
    sums[lane] += term;
    magnitudes[lane] += std::abs(term);
  };
  std::size_t k = 0;
  for (; k + kLanes <= count; k += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) add(lane, k + lane);
  }
  for (; k < count; ++k) add(0, k);
  Dot dot;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    dot.sum += sums[lane];
    dot.magnitude += magnitudes[lane];
  }
  return dot;
}

Bounded bounded_softmax(std::span<const float> x, const Arithmetic& arithmetic) {
  std::vector<double> weights(x.begin(), x.end());
  const std::size_t top = normalise_scores(weights);
  // The difference from the top is rounded, and again as it is scaled to base 2.
  const auto own_error = [&](std::size_t i) {
    return weights[i] *
           std::expm1(std::min(3 * arithmetic.working.rounding() * (double{x[top]} - x[i]), 50.0));
  };
  double shared = shared_error(weights, top, x[top], arithmetic);
  std::vector<double> bounds(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    bounds[i] = weights[i] == 0 ? 0 : own_error(i);
    shared += bounds[i];
  }
  for (std::size_t i = 0; i < x.size(); ++i)
    bounds[i] += weights[i] * shared + std::max(arithmetic.working.least, kLeastWeight);
  return {weights, bounds, weights};
}

std::vector<double> attention_weights(std::span<const float> query, const KeyRows& rows) {
  std::vector<double> weights = sums_of(scores_of(query, rows));
  normalise_scores(weights);
  return weights;
}

Bounded bounded_attention(std::span<const float> query, const KeyRows& rows,
                          const Arithmetic& arithmetic) {
  const std::size_t dim = query.size();
  const std::vector<Dot> scores = scores_of(query, rows);
  std::vector<double> weights = sums_of(scores);
  const std::size_t top = normalise_scores(weights);
  Bounded row{std::vector<double>(dim), std::vector<double>(dim), std::vector<double>(dim)};
  std::size_t terms = 0;
  for (std::size_t t = 0; t < rows.count; ++t) {
    terms += weights[t] > 0x1p-40 ? 1 : 0;
    for (std::size_t d = 0; weights[t] > kLeastWeight && d < dim; ++d) {
      row.values[d] += weights[t] * rows.values[t * rows.stride + d];
      row.scales[d] += weights[t] * std::abs(rows.values[t * rows.stride + d]);
    }
  }
  const auto products = static_cast<double>(Grain(query).nonzero);
  const double roundings = 4 + (arithmetic.varied ? std::sqrt(products) / 2 : products);
  for (std::size_t t = 0; t < rows.count; ++t) {
    // A key whose terms are the top key's is rounded as that one is, but for the order of its sum.
    const bool ties =
        scores[t].sum == scores[top].sum && scores[t].magnitude == scores[top].magnitude;
    const double slip = roundings * (ties ? kFloatRounding : arithmetic.working.rounding()) *
                        (scores[t].magnitude + scores[top].magnitude);
    // A score that one term dominates is rounded at its full size in every addition.
    const double dominated = 2.5 * std::sqrt(products) * kFloatRounding *
                             (std::abs(scores[t].sum) + std::abs(scores[top].sum));
    const double raised = scores[t].sum - scores[top].sum + slip + dominated;
    if (t == top || raised < -60) continue;
    const double change = std::min(weights[top] * std::exp(raised) - weights[t], 1.0);
    const double lost = weights[t] < arithmetic.negligible() ? weights[t] : 0;
    for (std::size_t d = 0; d < dim; ++d) {
      const double value = rows.values[t * rows.stride + d];
      row.bounds[d] += change * std::abs(value - row.values[d]) + lost * std::abs(value);
    }
  }
  const double shared =
      shared_error(weights, top, scores[top].sum, arithmetic) + arithmetic.summing(terms);
  const double floor =
      arithmetic.working.least + kFloatRounding / 64 * std::ranges::max(row.scales);
  for (std::size_t d = 0; d < dim; ++d) row.bounds[d] += shared * row.scales[d] + floor;
  return row;
}

}  // namespace plangate::gates
