// SPDX-License-Identifier: Apache-2.0
#include "engine/quantize/exact.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace plangate {
namespace {

bool codes_within(const std::vector<std::int8_t>& codes, Kind kind) {
  std::int8_t low = 0;
  std::int8_t high = 0;
  for (const std::int8_t code : codes) {
    low = std::min(low, code);
    high = std::max(high, code);
  }
  return low >= min_code(kind) && high <= max_code(kind);
}

}  // namespace

bool fit_ternary(std::span<const float> row, const Format& format, CodeRow& out,
                 float scale_error) {
  out.reset(format, row.size());
  for (std::size_t group = 0; group < out.scales.size(); ++group) {
    const std::size_t first = group * format.group;
    const std::size_t count = std::min(format.group, row.size() - first);
    const float* __restrict values = &row[first];
    std::int8_t* __restrict codes = &out.codes[first];
    std::uint32_t magnitude = 0;
    for (std::size_t k = 0; k < count; ++k)
      magnitude = std::max(magnitude, std::bit_cast<std::uint32_t>(values[k]) & 0x7fffffff);
    const auto scale = std::bit_cast<float>(magnitude);
    out.scales[group] = scale_bits(scale, format.scale);
    const float error = std::abs(scale_value(out.scales[group], format.scale) - scale);
    int misfits = error <= scale_error * scale ? 0 : 1;
    for (std::size_t k = 0; k < count; ++k) {
      const int code = static_cast<int>(values[k] > 0) - static_cast<int>(values[k] < 0);
      codes[k] = static_cast<std::int8_t>(code);
      misfits += static_cast<int>(static_cast<float>(code) * scale != values[k]);
    }
    if (misfits != 0) return false;
  }
  return true;
}

bool fit_codes(const CodeRow& row, const Format& from, std::size_t cols, const Format& to,
               CodeRow& out) {
  const bool offsets = from.kind == Kind::kI4Offset;
  if (from.scale != to.scale || offsets != (to.kind == Kind::kI4Offset) ||
      !codes_within(row.codes, to.kind))
    return false;
  if (from.group == to.group) {
    out = row;
    return true;
  }
  out.reset(to, cols);
  out.codes = row.codes;
  const std::size_t step = std::min(from.group, to.group);
  bool settled = false;
  for (std::size_t col = 0; col < cols; col += step) {
    const std::size_t source = col / from.group;
    const std::size_t group = col / to.group;
    if (col % to.group == 0) settled = false;
    const auto codes = std::span(out.codes).subspan(col, std::min(step, cols - col));
    const bool zeros =
        !offsets && ((row.scales[source] & 0x7fff) == 0 ||
                     std::ranges::all_of(codes, [](std::int8_t code) { return code == 0; }));
    if (!settled) {
      // What came before in this group was all zeros, and must stay so under the new scale.
      if (out.scales[group] != row.scales[source])
        std::fill(&out.codes[group * to.group], codes.data(), 0);
      out.scales[group] = row.scales[source];
      if (offsets) out.offsets[group] = row.offsets[source];
      settled = !zeros;
    } else if (out.scales[group] != row.scales[source] ||
               (offsets && out.offsets[group] != row.offsets[source])) {
      if (!zeros) return false;
      std::ranges::fill(codes, 0);
    }
  }
  return true;
}

}  // namespace plangate
