// SPDX-License-Identifier: Apache-2.0
// The ops that are solved a row at a time.
#include "gates/audit/solution.h"

#include <algorithm>
#include <cmath>

namespace plangate::gates::audit {
namespace {

// Those of a square, a mean, a root, a reciprocal, two products and their casts, or fewer.
constexpr double kPlainRoundings = 8;
// What a library's exponential, root or sine may be off by, in roundings of a float32.
constexpr double kApproximation = 5;

Bounded bounded_rms_norm(std::span<const float> x, std::span<const float> weight, double epsilon,
                         const Arithmetic& arithmetic) {
  const double squares = dot_in_doubles(x.data(), x.data(), x.size()).sum;
  const double mean = squares / static_cast<double>(x.size()) + epsilon;
  std::size_t terms = 0;
  double lost = 0;
  for (const double value : x) {
    terms += value != 0 ? 1 : 0;
    if (value * value < 2 * arithmetic.sums.rounding() * squares) lost += value * value / squares;
  }
  // Squares and epsilon may be flushed. The root halves an error while that is small.
  const double in_mean = arithmetic.summing(terms) + lost + 2 * arithmetic.sums.least / mean;
  const double shared = kPlainRoundings * arithmetic.working.rounding() +
                        2 * kApproximation * kFloatRounding +
                        1 / std::sqrt(std::max(1 - in_mean, 0x1p-20)) - 1;
  Bounded row;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double gain = weight[i] / std::sqrt(mean);
    const double least = arithmetic.working.least;
    row.values.push_back(x[i] * gain);
    row.scales.push_back(std::abs(x[i] * gain));
    row.bounds.push_back(row.scales[i] * shared + least * (1 + std::abs(weight[i])) +
                         (std::abs(x[i]) < least ? row.scales[i] : 0));
  }
  return row;
}

// Angles are in float32, whatever the type. A frequency may be a power, or a running product.
Bounded bounded_rope(std::span<const float> x, double position, double theta, bool pairs,
                     const Arithmetic& arithmetic) {
  const std::size_t half = x.size() / 2;
  Bounded row{std::vector<double>(x.size()), std::vector<double>(x.size()),
              std::vector<double>(x.size())};
  for (std::size_t i = 0; i < half; ++i) {
    const std::size_t a = pairs ? 2 * i : i;
    const std::size_t b = pairs ? a + 1 : a + half;
    const double logarithm = std::log(theta) * static_cast<double>(i) / static_cast<double>(half);
    const double angle = position * std::exp(-logarithm);
    const double slip = kFloatRounding * angle *
                        (kPlainRoundings + 2 * static_cast<double>(i) + 3 * std::abs(logarithm));
    row.values[a] = x[a] * std::cos(angle) - x[b] * std::sin(angle);
    row.values[b] = x[b] * std::cos(angle) + x[a] * std::sin(angle);
    const double length = std::hypot(double{x[a]}, double{x[b]});
    row.scales[a] = row.scales[b] = length * (1 + slip / (4 * arithmetic.working.rounding()));
    row.bounds[a] = row.bounds[b] =
        length * (slip + kPlainRoundings * arithmetic.working.rounding() +
                  2 * kApproximation * kFloatRounding) +
        2 * arithmetic.working.least;
  }
  return row;
}

Bounded bounded_row(const Spec& spec, const Question& question, std::size_t row) {
  const std::vector<Array>& in = question.inputs;
  switch (spec.op) {
    case Op::kSoftmax:
      return bounded_softmax(in[0].row(row), spec.arithmetic());
    case Op::kRmsNorm:
      return bounded_rms_norm(in[0].row(row), in[1].values, question.scalar, spec.arithmetic());
    case Op::kAttention:
      return bounded_attention(in[0].row(row), keys_of_row(question, row), spec.arithmetic());
    default:
      return bounded_rope(in[0].row(row), in[1].values[row / in[0].shape[1]], question.scalar,
                          spec.pairs, spec.arithmetic());
  }
}

}  // namespace

KeyRows keys_of_row(const Question& attention, std::size_t row) {
  const Shape& q = attention.inputs[0].shape;
  const Shape& k = attention.inputs[1].shape;
  const std::size_t first = row / q[1] / (q[0] / k[0]) * k[1] * k[2];
  return {&attention.inputs[1].values[first], &attention.inputs[2].values[first], k[2],
          k[1] - q[1] + row % q[1] + 1};
}

Solution solve(const Spec& spec, const Question& question) {
  if (spec.op == Op::kMatmul) return solve_matmul(spec, question);
  const Array& x = question.inputs[0];
  const FloatType working = spec.arithmetic().working;
  // Four roundings in the root-mean-square are 48 independent ones.
  const double spread = 4 * working.rounding() + kApproximation * kFloatRounding;
  Solution solution{.cols = x.cols(),
                    .independent = spec.op == Op::kRope ? x.shape[0] * x.cols() / 8 : x.rows(),
                    .drift = 2 * kApproximation * kFloatRounding / spread};
  for (std::size_t row = 0; row < x.rows(); ++row) {
    const Bounded own = bounded_row(spec, question, row);
    solution.expected.insert(solution.expected.end(), own.values.begin(), own.values.end());
    solution.bounds.insert(solution.bounds.end(), own.bounds.begin(), own.bounds.end());
    solution.scales.insert(solution.scales.end(), own.scales.begin(), own.scales.end());
  }
  solution.spreads =
      collect(solution.scales, [&](double scale) { return spread * scale + working.least; });
  return solution;
}

}  // namespace plangate::gates::audit
