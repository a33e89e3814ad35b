// SPDX-License-Identifier: Apache-2.0
#include "engine/model/planes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/container/tiles.h"
#include "engine/core/contract.h"

namespace plangate {
namespace {

const std::int8_t* exponents_of(const MatrixView& matrix) {
  return reinterpret_cast<const std::int8_t*>(matrix.data + matrix.layout.exponents_offset());
}

}  // namespace

float to_planes(const InputFormat& format, std::span<const float> x, std::int8_t* codes,
                std::size_t stride) {
  const bool wide = format.planes() == 2;
  const std::size_t padded = round_up(x.size(), kColStep);
  std::fill_n(codes, x.size(), format.zero_point);
  std::fill(codes + x.size(), codes + padded, 0);
  if (wide) std::fill_n(codes + stride, padded, 0);

  std::int32_t top_bits = 0;
  for (const float value : x)
    top_bits = std::max(top_bits, std::bit_cast<std::int32_t>(value) & 0x7fffffff);
  if (top_bits >= 0x7f800000) return std::numeric_limits<float>::quiet_NaN();
  const auto top = std::bit_cast<float>(top_bits);
  if (!format.is_static() && top < contract::kMinActivation) return 0;

  const float scale = format.is_static() ? format.scale : top / contract::kMaxWideCode;
  const float inverse = 1 / scale;
  const int zero = format.zero_point;
  const int low = wide ? -contract::kMaxWideCode : -128 - zero;
  const int high = wide ? contract::kMaxWideCode : 127 - zero;
  // The magnitude is limited as an integer, which lets the compiler vectorise the loops.
  const auto code_of = [=](float value) {
    const auto bits = std::bit_cast<std::int32_t>(value * inverse);
    const auto limited = std::bit_cast<float>(
        std::min(bits & 0x7fffffff, std::bit_cast<std::int32_t>(0x1p20F)) | (bits & ~0x7fffffff));
    return std::clamp(
               static_cast<int>((limited + contract::kRoundingBias) - contract::kRoundingBias), low,
               high) +
           zero;
  };
  std::int8_t* __restrict first = codes;
  if (!wide) {
    for (std::size_t k = 0; k < x.size(); ++k) first[k] = static_cast<std::int8_t>(code_of(x[k]));
    return scale;
  }
  for (std::size_t k = 0; k < x.size(); ++k) {
    const int code = code_of(x[k]);
    first[k] = static_cast<std::int8_t>((code + 128) >> 8);
    first[stride + k] = static_cast<std::int8_t>(code);
  }
  return scale;
}

std::vector<std::int64_t> sums_of_ones(const MatrixView& matrix) {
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
  }
  return sums;
}

void from_planes(const InputFormat& format, const MatrixView& matrix,
                 std::span<const std::int64_t> ones, const std::int64_t* sums, std::size_t stride,
                 float scale, float* out) {
  const std::int8_t* exponents = exponents_of(matrix);
  const bool wide = format.planes() == 2;
  // Unsigned, since a faulty target's sums may be anything.
  for (std::size_t n = 0; n < matrix.layout.rows; ++n) {
    auto sum = static_cast<std::uint64_t>(sums[n]);
    if (wide) sum = 256 * sum + static_cast<std::uint64_t>(sums[stride + n]);
    if (format.zero_point != 0) sum -= static_cast<std::uint64_t>(format.zero_point * ones[n]);
    out[n] = static_cast<float>(static_cast<std::int64_t>(sum)) *
             (power_of_two(exponents[n] - contract::kScaleBits) * scale);
  }
}

}  // namespace plangate
