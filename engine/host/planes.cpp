// SPDX-License-Identifier: Apache-2.0
#include "engine/host/planes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/container/tiles.h"
#include "engine/contract/contract.h"

namespace plangate {
namespace {

const std::int8_t* exponents_of(const MatrixView& matrix) {
  return reinterpret_cast<const std::int8_t*>(matrix.data + matrix.layout.exponents_offset());
}

}  // namespace

float to_planes(const HostKernels& kernels, const InputFormat& format, std::span<const float> x,
                std::int8_t* codes, std::size_t stride) {
  std::int8_t* low = format.planes() == 2 ? codes + stride : nullptr;
  const std::size_t padded = round_up(x.size(), kColStep);
  const float top = kernels.largest_magnitude(x.data(), x.size());
  const bool usable = std::isfinite(top) && (format.is_static() || top >= contract::kMinActivation);
  std::fill(codes + x.size(), codes + padded, 0);
  if (low != nullptr) std::fill(low + (usable ? x.size() : 0), low + padded, 0);
  if (!usable) {
    std::fill_n(codes, x.size(), format.zero_point);
    return std::isfinite(top) ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
  const float scale = format.is_static() ? format.scale : top / contract::kMaxWideCode;
  kernels.to_planes({x.data(), x.size(), 1 / scale, format.zero_point, codes, low});
  return scale;
}

std::vector<std::int64_t> zero_point_sums(const InputFormat& input, const MatrixView& matrix) {
  if (input.zero_point == 0) return {};
  const Layout& layout = matrix.layout;
  const Format& format = layout.format;
  std::vector<std::int64_t> sums(layout.rows);
  CodeRow codes;
  for (std::size_t row = 0; row < layout.rows; ++row) {
    get_codes(matrix, row, codes);
    const auto aligned = [&](std::uint16_t bits) {
      // A damaged file may hold any exponent or scale, and must not overflow.
      const double value = std::ldexp(double{scale_value(bits, format.scale)},
                                      contract::kScaleBits - exponents_of(matrix)[row]);
      return std::abs(value) < 0x1p24 ? static_cast<std::int64_t>(value) : 0;
    };
    for (std::size_t g = 0; g < layout.groups(); ++g) {
      const auto count =
          static_cast<std::int64_t>(std::min(format.group, layout.cols - g * format.group));
      const std::int8_t* first = &codes.codes[g * format.group];
      sums[row] += std::accumulate(first, first + count, 0) * aligned(codes.scales[g]);
      if (format.kind == Kind::kI4Offset) sums[row] += count * aligned(codes.offsets[g]);
    }
    sums[row] *= input.zero_point;
  }
  return sums;
}

PlaneSums plane_sums(const InputFormat& format, const MatrixView& matrix,
                     std::span<const std::int64_t> offsets, const std::int64_t* sums,
                     std::size_t rows) {
  return {.high = sums,
          .low = format.planes() == 2 ? sums + rows * matrix.layout.rows : nullptr,
          .offsets = offsets.empty() ? nullptr : offsets.data(),
          .exponents = exponents_of(matrix),
          .count = matrix.layout.rows};
}

void from_planes(const HostKernels& kernels, PlaneSums launch, std::size_t row, float scale,
                 float* out) {
  launch.high += row * launch.count;
  if (launch.low != nullptr) launch.low += row * launch.count;
  launch.scale = scale;
  launch.out = out;
  kernels.from_planes(launch);
}

}  // namespace plangate
