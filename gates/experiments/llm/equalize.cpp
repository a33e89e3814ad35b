// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "engine/quantize/exact.h"
#include "gates/experiments/llm/steps.h"

namespace plangate::experiments {
namespace {

constexpr double kMostShift = 4;  // Keeps cached values well inside f16's range.

// Scaling columns would undo codes, and ternary weights.
bool is_free_to_scale(const Candidate& candidate, const std::string& name) {
  const SourceTensor& tensor = candidate.floats.tensors.at(name);
  if (candidate.codes.contains(name) || !tensor.float_kind) return false;
  std::vector<float> row(tensor.cols());
  tensor.read_floats(0, row);
  CodeRow unused;
  return !fit_ternary(row, {Kind::kI4, 32, ScaleType::kF16}, unused) &&
         !fit_ternary(row, {Kind::kI4, 32, ScaleType::kBf16}, unused);
}

std::vector<double> squares_by_channel(
    const SourceTensor& tensor, std::size_t channels,
    const std::function<std::size_t(std::size_t, std::size_t)>& channel_of) {
  std::vector<double> sums(channels);
  std::vector<float> values(tensor.cols());
  for (std::size_t row = 0; row < tensor.rows(); ++row) {
    tensor.read_floats(row, values);
    for (std::size_t col = 0; col < values.size(); ++col)
      sums[channel_of(row, col)] += double{values[col]} * values[col];
  }
  return sums;
}

std::vector<float> balancing_scales(const Source& source, const FoldSite& site) {
  const auto made = squares_by_channel(source.tensors.at(site.producer), site.channels,
                                       [](std::size_t row, std::size_t /*col*/) { return row; });
  const auto used = squares_by_channel(
      source.tensors.at(site.consumers.front()), site.channels,
      [&](std::size_t /*row*/, std::size_t col) { return site.channel_of[col]; });
  const double usual = std::accumulate(made.begin(), made.end(), 0.0) /
                       std::accumulate(used.begin(), used.end(), 0.0);
  std::vector<float> scales;
  for (std::size_t i = 0; i < site.channels; ++i) {
    const double shift = std::nearbyint(std::log2(made[i] / used[i] / usual) / 4);
    scales.push_back(std::isfinite(shift) ? power_of_two(static_cast<int>(
                                                std::clamp(shift, -kMostShift, kMostShift)))
                                          : 1);
  }
  return scales;
}

}  // namespace

Equalized equalize(const Candidate& candidate) {
  Equalized result;
  for (std::size_t layer = 0; layer < candidate.floats.config.layers.size(); ++layer) {
    for (const FoldSite& site : fold_sites(candidate.floats.config, layer)) {
      if (!site.from_matrix || !is_free_to_scale(candidate, site.producer) ||
          !is_free_to_scale(candidate, site.consumers.front()))
        continue;
      const std::vector<float> scales = balancing_scales(candidate.floats, site);
      const std::size_t moved = scales.size() - std::ranges::count(scales, 1.0F);
      if (moved != 0) result.changes.fold(site, scales);
      result.channels += moved;
    }
  }
  return result;
}

}  // namespace plangate::experiments
