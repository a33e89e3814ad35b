// SPDX-License-Identifier: Apache-2.0
// Tries each run of terms or keys, and names one only if it alone accounts for the results.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gates/audit/solution.h"

namespace plangate::gates::audit {
namespace {

constexpr std::size_t kMostWitnesses = 48;

// Whether the results are those of counting the items in [first, end) `extra` more times.
using Fits = std::function<bool(std::size_t first, std::size_t end, double extra)>;

// Single items, then tiles and tails of each power of two. The smallest that fit decide.
std::string find_run(std::string_view item, std::size_t count, const Fits& fits) {
  for (std::size_t size = 1; size < count; size *= 2) {
    std::vector<std::string> found;
    for (std::size_t first = 0; first < count && found.size() < 2; first += size) {
      const std::size_t end = std::min(first + size, count);
      for (const double extra : {-1.0, 1.0}) {
        if (!fits(first, end, extra)) continue;
        const char* fate = extra < 0 ? "missing" : "counted twice";
        found.push_back(
            end == first + 1
                ? fmt::format("{} {} of {} is {}", item, first, count, fate)
                : fmt::format("{}s {} to {} of {} are {}", item, first, end - 1, count, fate));
      }
    }
    if (!found.empty()) return found.size() == 1 ? found.front() : "";
  }
  return "";
}

// As x86's pmaddubsw does: 128 is added to x, and each two neighbouring terms share 16 bits.
bool saturates_in_pairs(std::span<const float> x, std::span<const float> w, double actual) {
  double sum = 0;
  for (std::size_t first = 0; first < x.size(); first += 2) {
    double pair = 0;
    for (std::size_t k = first; k < std::min(first + 2, x.size()); ++k) {
      pair += (x[k] + 128) * w[k];
      sum -= 128 * w[k];
    }
    sum += std::clamp(pair, -32768.0, 32767.0);
  }
  return sum == actual;
}

std::string explain_matmul(const Spec& spec, const Question& question, const Solution& solution,
                           std::span<const double> actual, std::span<const std::size_t> wrong) {
  const Array& x = question.inputs[0];
  const Array& w = question.inputs[1];
  std::vector<std::size_t> witnesses;
  for (std::size_t i = 0; i < wrong.size(); i += ceil_div(wrong.size(), kMostWitnesses))
    witnesses.push_back(wrong[i]);
  if (spec.is_integer() && std::ranges::all_of(witnesses, [&](std::size_t at) {
        return saturates_in_pairs(x.row(at / w.rows()), w.row(at % w.rows()), actual[at]);
      }))
    return "pairs of terms saturate at 16 bits, as x86's int8 multiply does without VNNI";
  return find_run("term", x.cols(), [&](std::size_t first, std::size_t end, double extra) {
    return std::ranges::all_of(witnesses, [&](std::size_t at) {
      const Dot run =
          dot_in_doubles(&x.row(at / w.rows())[first], &w.row(at % w.rows())[first], end - first);
      return std::abs(solution.expected[at] + extra * run.sum - actual[at]) <= solution.bounds[at];
    });
  });
}

std::string explain_attention(const Spec& spec, const Question& question, const Solution& solution,
                              std::span<const double> actual, std::size_t row) {
  const std::size_t dim = solution.cols;
  const std::span<const float> query = question.inputs[0].row(row);
  const KeyRows seen = keys_of_row(question, row);
  const auto gives = [&](const std::function<double(std::size_t)>& value) {
    for (std::size_t d = 0; d < dim; ++d) {
      if (!(std::abs(value(d) - actual[row * dim + d]) <=
            2 * solution.bounds[row * dim + d] +
                8 * spec.arithmetic().working.rounding() * std::abs(value(d))))
        return false;
    }
    return true;
  };
  const auto gives_with = [&](const KeyRows& others) {
    const Bounded other = bounded_attention(query, others, spec.arithmetic());
    return gives([&](std::size_t d) { return other.values[d]; });
  };
  const Array& k = question.inputs[1];
  const std::size_t queries = question.inputs[0].shape[1];
  if (seen.count < k.shape[1] && gives_with({seen.keys, seen.values, dim, seen.count + 1}))
    return fmt::format("the query at position {} sees the key after its own", seen.count - 1);
  for (std::size_t head = 0, first = 0; head < k.shape[0]; ++head, first += k.shape[1] * dim) {
    if (&k.values[first] != seen.keys &&
        gives_with({&k.values[first], &question.inputs[2].values[first], dim, seen.count}))
      return fmt::format("head {} reads key head {}", row / queries, head);
  }
  const std::vector<double> weights = attention_weights(query, seen);
  return find_run("key", seen.count, [&](std::size_t first, std::size_t end, double extra) {
    double share = 0;
    for (std::size_t t = first; t < end; ++t) share += weights[t];
    if (!(share > 0x1p-30 && share < 0.999)) return false;
    return gives([&](std::size_t d) {
      double part = 0;
      for (std::size_t t = first; t < end; ++t) part += weights[t] * seen.values[t * dim + d];
      return (solution.expected[row * dim + d] + extra * part) / (1 + extra * share);
    });
  });
}

}  // namespace

std::string explain(const Spec& spec, const Question& question, const Solution& solution,
                    std::span<const double> actual) {
  std::vector<std::size_t> wrong;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!(std::abs(actual[i] - solution.expected[i]) <= solution.bounds[i])) wrong.push_back(i);
  }
  if (wrong.empty()) return "";
  if (spec.op == Op::kMatmul) return explain_matmul(spec, question, solution, actual, wrong);
  return spec.op == Op::kAttention
             ? explain_attention(spec, question, solution, actual, wrong.front() / solution.cols)
             : "";
}

}  // namespace plangate::gates::audit
