// SPDX-License-Identifier: Apache-2.0
#include "engine/quantize/nearest.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>

#include "engine/contract/contract.h"

namespace plangate {
namespace {

constexpr float kSmallestScale = 0x1p-126F;

// Clamping after rounding, in integers, lets the compiler vectorise the loops below.
int nearest_code(float scaled, int low, int high) {
  const auto whole = static_cast<int>((scaled + contract::kRoundingBias) - contract::kRoundingBias);
  return std::clamp(whole, low, high);
}

float squared_error(std::span<const float> values, float scale) {
  constexpr std::size_t kLanes = 8;
  const float inverse = 1 / scale;
  const auto miss = [inverse](float value) {
    const float scaled = value * inverse;
    const float gap = scaled - static_cast<float>(nearest_code(scaled, -8, 7));
    return gap * gap;
  };
  std::array<float, kLanes> sums{};
  const std::size_t whole = values.size() / kLanes * kLanes;
  for (std::size_t k = 0; k < whole; k += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) sums[lane] += miss(values[k + lane]);
  }
  for (std::size_t k = whole; k < values.size(); ++k) sums[0] += miss(values[k]);
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

// The value of largest magnitude goes to the negative side, which has the extra code.
std::uint16_t best_i4_scale(std::span<const float> values, float extreme) {
  std::uint16_t best = 0;
  double least = std::numeric_limits<double>::infinity();
  for (const float reach : {7.0F, 7.5F, 8.0F, 8.4F, 8.8F, 9.2F, 9.7F}) {
    const std::uint16_t bits = to_bf16(extreme / -reach);
    const double scale = from_bf16(bits);
    const double error = squared_error(values, from_bf16(bits)) * scale * scale;
    if (error < least) {
      least = error;
      best = bits;
    }
  }
  return best;
}

std::uint16_t covering_i8_scale(float magnitude) {
  const std::uint16_t bits = to_bf16(magnitude / 127);
  return from_bf16(bits) * 127 < magnitude ? bits + 1 : bits;
}

}  // namespace

void round_to_nearest(std::span<const float> row, const Format& format, std::size_t span,
                      CodeRow& out) {
  out.reset(format, row.size());
  const bool narrow = format.kind == Kind::kI4;
  for (std::size_t first = 0; first < row.size(); first += span) {
    const auto values = row.subspan(first, std::min(span, row.size() - first));
    float extreme = 0;
    for (const float value : values)
      extreme = std::abs(value) > std::abs(extreme) ? value : extreme;
    if (std::abs(extreme) < 128 * kSmallestScale) continue;

    const std::uint16_t bits =
        narrow ? best_i4_scale(values, extreme) : covering_i8_scale(std::abs(extreme));
    std::fill_n(&out.scales[first / format.group], ceil_div(values.size(), format.group), bits);
    const float inverse = 1 / from_bf16(bits);
    const int low = narrow ? -8 : -127;
    const int high = max_code(format.kind);
    std::int8_t* __restrict codes = &out.codes[first];
    for (std::size_t k = 0; k < values.size(); ++k)
      codes[k] = static_cast<std::int8_t>(nearest_code(values[k] * inverse, low, high));
  }
}

}  // namespace plangate
