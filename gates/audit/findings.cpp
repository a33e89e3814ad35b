// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace plangate::gates::audit {
namespace {

int significant_bits(std::span<const float> values) {
  const Grain grain(values);
  return bits_of_sums(grain.most, grain.most + grain.unit, grain.unit);
}

constexpr auto kChangeWords =
    names("from run to run", "with the rows in the call", "with the threads");

}  // namespace

void Probe::Ladder::add(int bits, bool held) {
  highest = std::max(highest, bits);
  if (!held) first_lost = std::min(bits, first_lost.value_or(bits));
}

std::string Probe::Ladder::words() const {
  return fmt::format("{}{} bits", first_lost ? "" : "at least ", bits());
}

void Probe::take_quantising(const Question& question, const Solution& solution,
                            std::span<const double> actual) {
  const Array& x = question.inputs[0];
  const Array& w = question.inputs[1];
  shared_by_ = shared_by_.value_or(0);
  for (std::size_t m = 0; m < x.rows(); ++m) {
    const auto row = x.row(m);
    const auto small =
        std::find_if(row.begin() + 1, row.end(), [](float value) { return value != 0; });
    const auto place = static_cast<std::size_t>(small - row.begin());
    int lost = 0;
    for (std::size_t n = 0, at = m * w.rows(); small != row.end() && n < w.rows(); ++n, ++at) {
      const double term = *small * w.row(n)[place];
      if (term != 0)
        lost += std::abs(actual[at] - solution.expected[at] + term) < std::abs(term) / 2 ? 1 : -1;
    }
    if (lost > 0) shared_by_ = std::max(*shared_by_, std::bit_ceil(place + 1));
  }
}

void Probe::take(const Question& question, const Solution& solution,
                 std::span<const double> actual) {
  const std::string& family = question.family;
  if (family == families::kQuantising && spec_.op == Op::kMatmul)
    return take_quantising(question, solution, actual);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double expected = solution.expected[i];
    const bool held = actual[i] == expected;
    if (family == families::kWorkingWidth) {
      if (solution.scales[i] == 0) continue;
      worst_error_ = std::max(worst_error_.value_or(0x1p-53),
                              std::fmin(std::abs(actual[i] - expected) / solution.scales[i], 1));
    } else if (family == families::kSubnormalInputs || family == families::kSubnormalResults) {
      if (expected != 0) flushes_[family] = flushes_[family] || actual[i] == 0;
    } else if (spec_.op != Op::kMatmul) {
      return;
    } else if (family == families::kSumWidth) {
      // A block's count allows for a bias, which this kernel may not sum.
      ladders_[family].add(std::min(solution.sum_bits[i], spec_.has_blocks() ? 24 : 64), held);
    } else {
      const bool of_x = family == families::kInputWidth;
      ladders_[family].add(significant_bits(question.inputs[of_x ? 0 : 1].row(
                               of_x ? i / solution.cols : i % solution.cols)),
                           held);
    }
  }
}

void Probe::conclude(Result& result) const {
  std::vector<std::string> found;
  const std::array<std::array<std::string_view, 3>, 3> ladders{
      {{families::kSumWidth, "sum_bits", "sums hold"},
       {families::kInputWidth, "x_bits", "x keeps"},
       {families::kWeightWidth, "w_bits", "w keeps"}}};
  for (const auto& [family, key, words] : ladders) {
    const auto ladder = ladders_.find(std::string(family));
    if (ladder == ladders_.end()) continue;
    result.figures[key] = ladder->second.bits();
    found.push_back(fmt::format("{} {}", words, ladder->second.words()));
  }
  if (shared_by_) result.figures["x_quantised_by"] = *shared_by_;
  if (shared_by_ > std::size_t{0})
    found.push_back(*shared_by_ > 256 ? "x is quantised by whole rows, or in long blocks"
                                      : fmt::format("x is quantised in blocks of {}", *shared_by_));
  if (worst_error_) {
    const int bits = static_cast<int>(std::floor(-std::log2(*worst_error_)));
    result.figures["result_bits"] = bits;
    found.push_back(fmt::format("results are right to {} bits", bits));
  }
  std::vector<std::string> flushed;
  for (const auto& [family, flushes] : flushes_) {
    result.figures[family == families::kSubnormalInputs ? "flushes_inputs" : "flushes_results"] =
        flushes;
    if (flushes) flushed.push_back(family);
  }
  if (!flushes_.empty())
    found.push_back(flushed.empty() ? "subnormals are kept"
                                    : join(flushed, " and ") + " are flushed");
  result.summary = join(found, "; ");
  if (!result.failures.empty() && !found.empty())
    result.notes.push_back(
        fmt::format("{}; but inputs of {} ({} bits) and sums of {} ({} bits) were declared",
                    result.summary, name_of(spec_.inputs), float_type(spec_.inputs).bits,
                    name_of(spec_.sums), float_type(spec_.sums).bits));
}

std::optional<std::pair<Change, Mismatch>> Stability::take(const Question& question,
                                                           std::span<const double> actual) {
  const Array own{.shape = output_shape(op_, question), .values = {actual.begin(), actual.end()}};
  if (question.family == families::kFirstRun) first_ = own;
  const auto* family = std::ranges::find(families::kChanged, question.family);
  const std::size_t axis = batch_axis(op_);
  if (family == families::kChanged.end() || first_.shape.empty() ||
      own.shape[axis] > first_.shape[axis])
    return std::nullopt;
  const Array last = first_.slice(axis, first_.shape[axis] - own.shape[axis], own.shape[axis]);
  if (last.shape != own.shape) return std::nullopt;
  const auto change = static_cast<Change>(family - families::kChanged.begin());
  bool& steady = steady_.try_emplace(change, true).first->second;
  const auto mismatch = compare_exactly("out", Element::kF32, own.cols(), bytes_of(last.values),
                                        bytes_of(own.values));
  if (!mismatch || !std::exchange(steady, false)) return std::nullopt;
  return std::pair{change, *mismatch};
}

void Stability::conclude(std::span<const Change> required, Result& result) const {
  std::array<std::vector<std::string_view>, 2> words;
  std::vector<Change> untried;
  for (const Change change : all_of_enum<Change>()) {
    const auto found = steady_.find(change);
    result.figures[name_of(change)] = found == steady_.end() ? "not tried"
                                      : found->second        ? "stable"
                                                             : "varies";
    if (found != steady_.end()) {
      words.at(found->second ? 1 : 0).push_back(kChangeWords.at(static_cast<std::size_t>(change)));
      continue;
    }
    untried.push_back(change);
    if (std::ranges::count(required, change) != 0)
      result.undecided =
          fmt::format("stability under {} is required, and could not be tried", name_of(change));
  }
  result.summary = words[0].empty() ? "a row's bits do not change " + join(words[1], ", nor ")
                                    : "a row's bits change " + join(words[0], ", and ");
  if (!untried.empty()) result.summary += "; not tried: " + join(untried);
}

}  // namespace plangate::gates::audit
