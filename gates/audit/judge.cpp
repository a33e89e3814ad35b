// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/judge.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

namespace plangate::gates::audit {
namespace {

template <class Stored>
Buffer stored_as(std::span<const double> values) {
  Buffer bytes(values.size() * sizeof(Stored));
  std::ranges::transform(values, elements<Stored>(bytes).begin(),
                         [](double value) { return static_cast<Stored>(value); });
  return bytes;
}

std::optional<Mismatch> find_mismatch(const Spec& spec, const Solution& solution,
                                      std::span<const double> actual) {
  if (spec.is_integer()) {
    const auto fitted =
        collect(actual, [](double value) { return std::clamp(value, -9e18, 9e18); });
    return compare_exactly("out", Element::kI64, solution.cols,
                           stored_as<std::int64_t>(solution.expected),
                           stored_as<std::int64_t>(fitted));
  }
  Expected expected{.bytes = stored_as<float>(solution.expected)};
  expected.bounds.resize(actual.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    // The comparison is in float32, which rounds what is expected once more.
    const double bound = solution.bounds[i] + kFloatRounding * std::abs(solution.expected[i]);
    expected.bounds[i] = solution.bounds[i] == 0 ? 0 : static_cast<float>(std::min(bound, 3e38));
  }
  auto found = compare("out", Element::kF32, solution.cols, expected, stored_as<float>(actual));
  if (found && found->bound == 0) found->bound.reset();
  return found;
}

// Each error is within its own bound, but together they are too large, or lean one way.
std::string statistical_problem(const Spec& spec, const Solution& solution,
                                std::span<const double> actual) {
  double squares = 0;
  double upward = 0;
  double outward = 0;
  const auto count = static_cast<double>(actual.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (solution.spreads[i] == 0) continue;
    const double error = (actual[i] - solution.expected[i]) / solution.spreads[i];
    squares += error * error / count;
    upward += error / count;
    outward += (solution.expected[i] < 0 ? -error : error) / count;
  }
  if (squares > 1)
    return fmt::format(
        "the errors are {:.3g} times what the declared types allow, in the root-mean-square",
        std::sqrt(squares));
  const double limit = std::sqrt(10 / static_cast<double>(solution.independent)) + solution.drift;
  // Matrix units that truncate their float32 sums are common, and TOSA allows them.
  const bool either_way = float_type(spec.output).bits < 24 && std::abs(outward) > std::abs(upward);
  const double bias = either_way ? outward : upward;
  if (std::abs(bias) <= limit) return "";
  return fmt::format("the errors lean {}, by {:.3g} times what rounding to the nearest allows",
                     either_way ? (bias < 0 ? "toward zero" : "away from zero")
                                : (bias < 0 ? "downward" : "upward"),
                     std::abs(bias) / limit);
}

}  // namespace

std::optional<Failure> judge(const Spec& spec, const Question& question, const Solution& solution,
                             const Answer& answer) {
  Result found;
  if (answer.failure) {
    found.fail("", *answer.failure);
  } else if (auto mismatch = find_mismatch(spec, solution, answer.values)) {
    if (const std::string cause = explain(spec, question, solution, answer.values); !cause.empty())
      mismatch->pattern = cause + (mismatch->pattern.empty() ? "" : "; ") + mismatch->pattern;
    found.fail("", *mismatch);
  } else if (question.family == families::kStatistical) {
    if (std::string problem = statistical_problem(spec, solution, answer.values); !problem.empty())
      found.fail("", std::move(problem));
  }
  return found.failures.empty() ? std::nullopt : std::optional(found.failures.front());
}

bool is_telling(const Solution& solution) {
  for (std::size_t i = 0; i < solution.expected.size(); ++i) {
    if (std::abs(solution.expected[i]) > solution.bounds[i]) return true;
  }
  return false;
}

}  // namespace plangate::gates::audit
