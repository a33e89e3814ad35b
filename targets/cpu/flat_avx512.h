// SPDX-License-Identifier: Apache-2.0
// The FlatKernel for AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>

#include "targets/cpu/zmm_kernels.h"

namespace plangate::cpu {
namespace {

inline std::int32_t flat_start(const std::int8_t* codes, std::size_t padded_cols) {
  const __m512i bias = _mm512_set1_epi8(static_cast<char>(kBias<Kind::kI8>));
  Ints sums[2] = {};
  std::size_t col = 0;
  for (; col + 128 <= padded_cols; col += 128) {
    sums[0] = Avx512::add_dot(sums[0], bias, _mm512_loadu_si512(codes + col));
    sums[1] = Avx512::add_dot(sums[1], bias, _mm512_loadu_si512(codes + col + 64));
  }
  for (; col < padded_cols; col += kColStep)
    sums[0] = Avx512::add_dot(
        sums[0], bias,
        _mm512_zextsi256_si512(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes + col))));
  return -_mm512_reduce_add_epi32(same_bits<__m512i>(sums[0] + sums[1]));
}

template <std::size_t Rows>
void flat_rows(const PanelJob& job, const std::int8_t* codes, const std::int32_t* starts) {
  Ints dots[Rows][2];
  unrolled<Rows>(
      [&](auto row) PLANGATE_INLINE_LAMBDA { dots[row][0] = dots[row][1] = Ints{} + starts[row]; });
  const std::size_t stride = job.padded_cols;
  const std::size_t scale_bytes = kTileCols / job.group / 2 * kVectorBytes;
  const std::uint8_t* weights = job.tiles;
  for (std::size_t first = 0; first < stride; first += kTileCols, weights += scale_bytes) {
    const std::uint8_t* end = weights + least(kTileCols, stride - first) * kPanelRows;
    do {
      unrolled<4>([&](auto quad) PLANGATE_INLINE_LAMBDA {
        prefetch_ahead(weights + quad * kVectorBytes);
        prefetch_ahead(weights + quad * kVectorBytes + 64);
        const __m512i low = _mm512_loadu_si512(weights + quad * kVectorBytes);
        const __m512i high = _mm512_loadu_si512(weights + quad * kVectorBytes + 64);
        unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
          const __m512i four = _mm512_set1_epi32(four_codes(codes + row * stride + 4 * quad));
          dots[row][0] = Avx512::add_dot(dots[row][0], low, four);
          dots[row][1] = Avx512::add_dot(dots[row][1], high, four);
        });
      });
      codes += 16;
      weights += 4 * kVectorBytes;
    } while (weights != end);
  }

  const Group group{.scales = job.tiles + least(kTileCols, stride) * kPanelRows,
                    .bf16 = job.bf16_scales};
  alignas(64) float align[kPanelRows];
  find_alignments(job, align);
  const auto product = [](__m256i a, __m256i b) PLANGATE_INLINE_LAMBDA {
    return _mm512_mul_epi32(_mm512_cvtepu32_epi64(a), _mm512_cvtepu32_epi64(b));
  };
  unrolled<2>([&](auto half) PLANGATE_INLINE_LAMBDA {
    if (16 * half >= job.outputs) return;
    const __m512i scales = Avx512::aligned_scales(group, half, false, align);
    unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
      const auto dot = same_bits<__m512i>(dots[row][half]);
      Avx512::write_half(
          job, row, 16 * half, product(_mm512_castsi512_si256(dot), _mm512_castsi512_si256(scales)),
          product(_mm512_extracti64x4_epi64(dot, 1), _mm512_extracti64x4_epi64(scales, 1)));
    });
  });
}

inline constexpr std::size_t kFlatRows = 12;

// A tile is what each row's dots start from, to cancel the bias of the stored codes.
inline constexpr FlatKernel kFlat{
    .tile_rows = kFlatRows,
    .suits = [](const std::int8_t* /*codes*/, std::size_t /*cols*/) { return true; },
    .tile_bytes = [](std::size_t /*padded_cols*/) { return kFlatRows * sizeof(std::int32_t); },
    .prepare =
        [](const std::int8_t* codes, std::size_t rows, std::size_t padded_cols, void* tile) {
          for (std::size_t row = 0; row < rows; ++row)
            static_cast<std::int32_t*>(tile)[row] =
                flat_start(codes + row * padded_cols, padded_cols);
        },
    .run =
        [](const PanelJob& job, const FlatInputs& inputs) {
          with_count<kFlatRows>(job.rows, [&](auto rows) {
            flat_rows<rows>(job, inputs.codes, static_cast<const std::int32_t*>(inputs.tile));
          });
        }};

}  // namespace
}  // namespace plangate::cpu
