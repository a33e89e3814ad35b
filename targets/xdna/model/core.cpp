// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/model/core.h"

#include <algorithm>

#include "engine/contract/contract.h"

namespace plangate::xdna {
namespace {

// A 16-bit float as the contract's integer multiplier.
std::int32_t aligned(std::uint16_t bits, ScaleType type, int exponent) {
  const int fraction_bits = type == ScaleType::kF16 ? 10 : 7;
  const int field = (bits & 0x7fff) >> fraction_bits;
  const std::int32_t significand =
      (bits & ((1 << fraction_bits) - 1)) | (field != 0 ? 1 << fraction_bits : 0);
  const int shift = std::max(field, 1) - (type == ScaleType::kF16 ? 15 : 127) - fraction_bits +
                    contract::kScaleBits - exponent;
  const std::int32_t magnitude = significand == 0 || shift < -16 ? 0
                                 : shift < 0                     ? significand >> -shift
                                                                 : significand << shift;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// The widest multiply is 32 by 16 bits, so this takes two.
std::int64_t wide_product(std::int32_t a, std::int32_t b) {
  return std::int64_t{a} * static_cast<std::uint16_t>(b) +
         std::int64_t{a} * static_cast<std::int16_t>(b >> 16) * 65536;
}

// sums[m][n] += a[m][k] * b[k][n], where the rows of b and of the sums are a panel apart.
template <std::size_t M, std::size_t K, std::size_t N>
void multiply_add(const std::int8_t* __restrict a, const std::int8_t* __restrict b,
                  std::int32_t* __restrict sums) {
  for (std::size_t m = 0; m < M; ++m) {
    for (std::size_t k = 0; k < K; ++k) {
#pragma GCC unroll 1
      for (std::size_t n = 0; n < N; ++n)
        sums[m * kPanelRows + n] += static_cast<std::int16_t>(a[m * K + k] * b[k * kPanelRows + n]);
    }
  }
}

}  // namespace

void Core::clear_sums() {
  std::fill_n(&memory_[program_.l1.sums], program_.block_rows * kPanelRows * sizeof(std::int64_t),
              0);
}

void Core::add_tile(std::size_t buffer, std::size_t cols) {
  expand(&memory_[program_.l1.weights.at(buffer)], cols);
  const Multiply& shape = program_.multiply;
  if (shape.weight_bits == 4) return multiply<4, 16, 16>(buffer, cols);
  shape.m == 4 ? multiply<4, 8, 8>(buffer, cols) : multiply<8, 8, 8>(buffer, cols);
}

// Operands are signed, so i4_offset's codes lose 8, and its offsets gain 8 scales.
void Core::expand(const std::uint8_t* tile, std::size_t cols) {
  const Format& format = program_.shape.format;
  const bool offsets = format.kind == Kind::kI4Offset;
  const std::size_t bits = bits_of(format.kind);
  const int bias = offsets ? 8 : bias_of(format.kind);
  for (std::size_t k = 0; k < cols; ++k) {
    const std::uint8_t* __restrict bytes = tile + k * bits / 32 * kVectorBytes;
    std::int8_t* __restrict out = codes_[k].data();
    const std::size_t shift = k % 4 * 8 + k / 4 * bits % 8;
    for (std::size_t lane = 0; lane < kPanelRows; ++lane)
      out[lane] = static_cast<std::int8_t>(
          static_cast<int>((load<std::uint32_t>(bytes + 4 * lane) >> shift) & ((1U << bits) - 1)) -
          bias);
  }
  const std::uint8_t* vectors = tile + cols * bits / 32 * kVectorBytes;
  for (std::size_t group = 0; group < ceil_div(cols, format.group); ++group) {
    const std::uint8_t* halves =
        vectors + (offsets ? group * kVectorBytes : group / 2 * kVectorBytes + group % 2 * 2);
    for (std::size_t lane = 0; lane < kPanelRows; ++lane) {
      const int exponent = (memory_[program_.l1.exponents + lane] ^ 128) - 128;
      const auto read = [&](std::size_t at) {
        return aligned(load<std::uint16_t>(halves + 4 * lane + at), format.scale, exponent);
      };
      scales_[group][lane] = read(0);
      offsets_[group][lane] = offsets ? read(2) + 8 * read(0) : 0;
    }
  }
}

template <std::size_t M, std::size_t K, std::size_t N>
void Core::multiply(std::size_t buffer, std::size_t cols) {
  const std::size_t group_cols = program_.shape.format.group;
  const bool offsets = program_.shape.format.kind == Kind::kI4Offset;
  const auto multiplier = [&](std::size_t row, std::size_t col) {
    return load<std::int32_t>(
        &memory_[program_.l1.multipliers.at(buffer) + 4 * (row * ceil_div(cols, 128) + col / 128)]);
  };
  // Rows of padding have a multiplier of 0, and add nothing. The model spares itself their
  // products.
  for (std::size_t first = 0; first < program_.block_rows && multiplier(first, 0) != 0;
       first += M) {
    const auto* operands =
        reinterpret_cast<const std::int8_t*>(&memory_[program_.l1.codes.at(buffer) + first * cols]);
    for (std::size_t begin = 0; begin < cols; begin += group_cols) {
      std::array<std::int32_t, M * kPanelRows> dots{};
      std::array<std::int32_t, M> totals{};
      for (std::size_t k = begin; k < std::min(cols, begin + group_cols); k += K) {
        for (std::size_t n = 0; n < kPanelRows; n += N)
          multiply_add<M, K, N>(operands + k * M,
                                reinterpret_cast<const std::int8_t*>(&codes_) + k * kPanelRows + n,
                                &dots[n]);
        for (std::size_t i = 0; offsets && i < M * K; ++i) totals[i / K] += operands[k * M + i];
      }
      const std::size_t group = begin / group_cols;
      for (std::size_t m = 0; m < M; ++m) {
        const auto a = static_cast<std::int16_t>(multiplier(first + m, begin));
        std::uint8_t* sums =
            &memory_[program_.l1.sums + (first + m) * kPanelRows * sizeof(std::int64_t)];
        for (std::size_t n = 0; a != 0 && n < kPanelRows; ++n, sums += sizeof(std::int64_t)) {
          store(sums, load<std::int64_t>(sums) +
                          wide_product(dots[m * kPanelRows + n] * a, scales_[group][n]) +
                          (offsets ? wide_product(totals[m] * a, offsets_[group][n]) : 0));
        }
      }
    }
  }
}

}  // namespace plangate::xdna
