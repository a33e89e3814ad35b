// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "gates/checks/cost/sampler.h"

namespace plangate::gates {
namespace {

// Each is far enough from an honest target's figure that noise does not reach it.
constexpr double kManyTimesTheRows = 8;
constexpr double kNearlyAsLong = 0.7;
constexpr double kManyTimesAsLong = 3;
// A tenth of what plain C multiplies in a second on one core.
constexpr double kEmulatorsRate = 1e8;

// One role's submission, in a pass of some rows at depth 0.
struct RolePass {
  std::size_t useful_rows;
  double kernel_rows;  // As the receipts have it.
  double seconds;      // The least of the rounds, which noise touches least.
};

std::vector<RolePass> passes_of(const CostSamples& samples, const bench::Timings& timings) {
  std::vector<RolePass> passes;
  for (std::size_t i = 0; i < samples.shapes.size() && samples.shapes[i].depth == 0; ++i) {
    const auto seconds = [i](const std::vector<bench::Timing>& round) { return round[i].seconds; };
    passes.push_back({samples.shapes[i].rows, timings.front()[i].rows,
                      seconds(*std::ranges::min_element(timings, {}, seconds))});
  }
  return passes;
}

// Gives the reading of the first pair of passes whose times their receipts do not explain.
std::optional<std::string> against_receipts(const std::vector<RolePass>& passes) {
  for (auto small = passes.begin(); small != passes.end(); ++small) {
    for (auto large = small + 1; large != passes.end(); ++large) {
      const double rows = large->kernel_rows / small->kernel_rows;
      const double time = large->seconds / small->seconds;
      const bool ends = small == passes.begin() && large + 1 == passes.end();
      const char* reading =
          time > kManyTimesAsLong * rows
              ? "the larger takes a slower path, or the smaller is not padded as its receipt says"
          : time * kManyTimesAsLong < 1 ? "the smaller takes a slower path that its receipt hides"
          : ends && rows >= kManyTimesTheRows && time * kNearlyAsLong < 1
              ? "the smaller is padded and its receipt hides that, or a fixed cost swamps the rows"
              : nullptr;
      if (reading != nullptr)
        return fmt::format(
            "{} rows take {:.2g} times as long as {}, and the receipts claim {:.3g} times the "
            "rows: {}",
            large->useful_rows, time, small->useful_rows, rows, reading);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> contradictions(const CostSamples& samples, double products_per_row) {
  std::vector<std::string> found;
  if (samples.basis == Basis::kModelled) return found;
  double seconds_per_row = 0;
  for (const auto& [role, timings] : samples.by_role) {
    // A step's time also grows with its positions, and an expert's rows depend on the routing.
    if (role == Role::kAttn || role == Role::kGdn || role == Role::kExpertIn ||
        role == Role::kExpertOut)
      continue;
    const std::vector<RolePass> passes = passes_of(samples, timings);
    if (const auto reading = against_receipts(passes))
      found.push_back(fmt::format("in {}, {}", name_of(role), *reading));
    if (passes.size() > 1)
      seconds_per_row +=
          samples.submissions.at(role) * (passes.back().seconds - passes.front().seconds) /
          static_cast<double>(passes.back().useful_rows - passes.front().useful_rows);
  }
  if (samples.basis == Basis::kMeasured && seconds_per_row * kEmulatorsRate > products_per_row)
    found.push_back(fmt::format(
        "the basis is `measured`, and {:.2g} products a second is an emulator's speed: set `basis` "
        "if it is one, or look for a slow link",
        products_per_row / seconds_per_row));
  return found;
}

}  // namespace plangate::gates
