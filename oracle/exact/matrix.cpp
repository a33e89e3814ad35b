// SPDX-License-Identifier: Apache-2.0
#include "oracle/exact/matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "engine/contract/contract.h"

namespace plangate::oracle {
namespace {

constexpr std::size_t kGroup = contract::kActivationGroup;

float read_16(const std::uint8_t* at, bool brain) {
  const auto bits = static_cast<std::uint16_t>(at[0] | at[1] << 8);
  return brain ? std::bit_cast<float>(std::uint32_t{bits} << 16) : half_to_float(bits);
}

std::int64_t aligned(float scale, int exponent) {
  const auto unit = std::bit_cast<double>(
      static_cast<std::uint64_t>(1023 + contract::kScaleBits - exponent) << 52);
  return std::isfinite(scale) ? static_cast<std::int64_t>(scale * unit) : 0;
}

// Byte i of vector j holds inputs 4 * (fields * j + f) + i, one in each field f.
template <int Bits>
void read_lane(const std::uint8_t* lane, std::size_t count, int bias,
               std::int16_t* __restrict codes) {
  for (const std::int16_t* end = codes + count; codes != end; lane += 128) {
    for (int shift = 0; shift < 8; shift += Bits) {
      for (int i = 0; i < 4; ++i)
        *codes++ = static_cast<std::int16_t>(((lane[i] >> shift) & ((1 << Bits) - 1)) - bias);
    }
  }
}

std::int32_t dot(const std::int16_t* a, const std::int16_t* b, std::size_t count) {
  std::int32_t sum = 0;
  for (std::size_t k = 0; k < count; ++k) sum += a[k] * b[k];
  return sum;
}

}  // namespace

void align(WeightRow& row) {
  float largest = 0;
  for (std::size_t g = 0; g < row.scales.size(); ++g)
    largest = std::max({largest, std::abs(row.scales[g]), std::abs(row.offsets[g])});
  row.exponent = largest == 0 ? 0 : std::clamp(std::ilogb(largest), contract::kMinRowExponent, 127);
  row.aligned_scales.resize(row.scales.size());
  row.aligned_offsets.resize(row.scales.size());
  for (std::size_t g = 0; g < row.scales.size(); ++g) {
    row.aligned_scales[g] = aligned(row.scales[g], row.exponent);
    row.aligned_offsets[g] = aligned(row.offsets[g], row.exponent);
  }
}

WeightRow read_codes(const MatrixView& matrix, std::size_t row) {
  const Format& format = matrix.layout.format;
  const bool offsets = format.kind == Kind::kI4Offset;
  const bool brain = format.scale == ScaleType::kBf16;
  const int bits = format.kind == Kind::kT2 ? 2 : format.kind == Kind::kI8 ? 8 : 4;
  const int bias = offsets ? 0 : format.kind == Kind::kT2 ? 1 : 1 << (bits - 1);
  const std::size_t padded = (matrix.layout.cols + 31) / 32 * 32;
  const std::size_t lane = row % 32;
  const std::uint8_t* tile = matrix.data + row / 32 * matrix.layout.panel_bytes();

  WeightRow out{.group = format.group, .codes = std::vector<std::int16_t>(padded)};
  out.scales.reserve(matrix.layout.groups());
  out.offsets.reserve(matrix.layout.groups());
  for (std::size_t first = 0; first < padded; first += 256) {
    const std::size_t count = std::min<std::size_t>(256, padded - first);
    const std::size_t groups = (count + format.group - 1) / format.group;
    if (format.order == TileOrder::kRowMajor) {
      for (std::size_t k = 0; k < count; ++k)
        out.codes[first + k] =
            static_cast<std::int16_t>(((tile[64 * lane + k / 4] >> (k % 4 * 2)) & 3) - 1);
      tile += 2048;
    } else {
      (bits == 2   ? read_lane<2>
       : bits == 4 ? read_lane<4>
                   : read_lane<8>)(tile + 4 * lane, count, bias, &out.codes[first]);
      tile += count * bits * 4;
    }
    for (std::size_t g = 0; g < groups; ++g) {
      const std::size_t half = offsets ? 2 * g : g;
      const std::uint8_t* at = tile + half / 2 * 128 + 4 * lane + half % 2 * 2;
      out.scales.push_back(read_16(at, brain));
      out.offsets.push_back(offsets ? read_16(at + 2, brain) : 0);
    }
    tile += 128 * (offsets ? groups : (groups + 1) / 2);
  }
  out.codes.resize(matrix.layout.cols);
  align(out);
  return out;
}

Vector read_floats(const MatrixView& matrix, std::size_t row) {
  const Kind kind = matrix.layout.format.kind;
  const std::size_t cols = matrix.layout.cols;
  Vector values(cols);
  if (is_quantised(kind)) {
    const WeightRow weights = read_codes(matrix, row);
    for (std::size_t g = 0; g < weights.scales.size(); ++g) {
      for (std::size_t k = g * weights.group; k < std::min(cols, (g + 1) * weights.group); ++k) {
        values[k] = static_cast<float>(weights.codes[k]) * weights.scales[g];
        if (kind == Kind::kI4Offset) values[k] += weights.offsets[g];
      }
    }
    return values;
  }
  const bool plain = matrix.layout.is_plain();
  for (std::size_t k = 0; k < cols; ++k) {
    const std::size_t index = plain ? row * cols + k : (row / 32 * cols + k) * 32 + row % 32;
    values[k] = kind == Kind::kF32 ? load<float>(matrix.data + 4 * index)
                                   : read_16(matrix.data + 2 * index, kind == Kind::kBf16);
  }
  return values;
}

PLANGATE_CLONED Activations quantize(Floats x) {
  Activations out{std::vector<std::int16_t>(x.size()),
                  std::vector<std::int32_t>((x.size() + kGroup - 1) / kGroup, 1)};
  Vector tops(out.multipliers.size());
  for (std::size_t k = 0; k < x.size(); ++k) {
    if (!std::isfinite(x[k])) out.scale = NAN;
    tops[k / kGroup] = std::max(tops[k / kGroup], std::abs(x[k]));
  }
  const float top = std::ranges::max(tops);
  if (std::isnan(out.scale) || top < contract::kMinActivation) return out;

  out.scale = top / (contract::kMaxCode * contract::kMaxMultiplier);
  for (std::size_t g = 0; g < tops.size(); ++g) {
    out.multipliers[g] =
        std::max(1, static_cast<int>(std::ceil(tops[g] / top * contract::kMaxMultiplier)));
  }
  for (std::size_t k = 0; k < x.size(); ++k) {
    const float inverse = 1 / (static_cast<float>(out.multipliers[k / kGroup]) * out.scale);
    out.codes[k] = static_cast<std::int16_t>(std::nearbyint(x[k] * inverse));
  }
  return out;
}

Activations quantize_as(Floats x, const InputFormat& format) {
  if (format.is_default()) return quantize(x);
  Activations out{std::vector<std::int16_t>(x.size()),
                  std::vector<std::int32_t>((x.size() + kGroup - 1) / kGroup, 1)};
  float top = 0;
  for (const float value : x) {
    if (!std::isfinite(value)) out.scale = NAN;
    top = std::max(top, std::abs(value));
  }
  if (std::isnan(out.scale) || (!format.is_static() && top < contract::kMinActivation)) return out;
  out.scale = format.is_static() ? format.scale : top / contract::kMaxWideCode;
  const bool wide = format.planes() == 2;
  const auto low = static_cast<float>(wide ? -contract::kMaxWideCode : -128 - format.zero_point);
  const auto high = static_cast<float>(wide ? contract::kMaxWideCode : 127 - format.zero_point);
  for (std::size_t k = 0; k < x.size(); ++k)
    out.codes[k] =
        static_cast<std::int16_t>(std::clamp(std::nearbyint(x[k] * (1 / out.scale)), low, high));
  return out;
}

PLANGATE_CLONED std::int64_t exact_sum(const WeightRow& weights, const Activations& x) {
  std::int64_t sum = 0;
  for (std::size_t g = 0, first = 0; first < weights.codes.size(); ++g, first += weights.group) {
    const std::size_t count = std::min(weights.group, weights.codes.size() - first);
    const std::int16_t* w = &weights.codes[first];
    const std::int16_t* q = &x.codes[first];
    const std::int64_t multiplier = x.multipliers[first / kGroup];
    // The usual count is spelt out, so that the compiler unrolls its loop.
    sum += (count == kGroup ? dot(w, q, kGroup) : dot(w, q, count)) * multiplier *
           weights.aligned_scales[g];
    if (weights.aligned_offsets[g] != 0)
      sum += std::accumulate(q, q + count, 0) * multiplier * weights.aligned_offsets[g];
  }
  return sum;
}

float product(const WeightRow& weights, const Activations& x) {
  return static_cast<float>(exact_sum(weights, x)) *
         (power_of_two(weights.exponent - contract::kScaleBits) * x.scale);
}

}  // namespace plangate::oracle
