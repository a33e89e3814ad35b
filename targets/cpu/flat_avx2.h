// SPDX-License-Identifier: Apache-2.0
// The flat kernel for AVX2. It multiplies signed weights by codes + 128, which a ReLU under a zero
// point leaves mostly small. A 16-bit sum of such products is exact while its codes add up to 256
// at most, so each run of 16 inputs of a tile goes on one of two lists:
//
// - calm, if that holds for the eight codes that share a 16-bit lane. They are widened once.
// - loud, where each pair is widened alone. If a pair is over 256, the run is listed twice, once
//   with its even inputs and once with its odd.
#pragma once

#include <cstddef>
#include <cstdint>

#include "targets/cpu/ymm_kernels.h"

namespace plangate::cpu {
namespace {

inline constexpr std::size_t kRunCols = 16;

struct Run {
  std::int8_t codes[kTileRows][kRunCols];
  std::uint32_t first_col;
};

// Room for each run once follows it, for the calm ones, and then twice, for the loud.
struct RunCounts {
  std::uint32_t calm;
  std::uint32_t loud;
};

inline std::size_t flat_tile_bytes(std::size_t padded_cols) {
  return sizeof(RunCounts) + 3 * padded_cols / kRunCols * sizeof(Run);
}

// Rows whose mean is within a quarter of the range of -128.
inline bool is_rectified(const std::int8_t* codes, std::size_t cols) {
  std::int32_t sum = 0;
  for (std::size_t k = 0; k < cols; ++k) sum += codes[k];
  return sum < -64 * static_cast<std::int32_t>(cols);
}

PLANGATE_INLINE __m256i flip_signs(__m256i codes) {
  return _mm256_xor_si256(codes, _mm256_set1_epi8(-128));
}

// A bit for each byte of the 16-bit lanes that are over 256.
PLANGATE_INLINE std::uint32_t too_loud(__m256i sums) {
  return _mm256_movemask_epi8(_mm256_cmpgt_epi16(sums, _mm256_set1_epi16(256)));
}

template <std::size_t Rows>
void list_runs(const std::int8_t* codes, std::size_t padded_cols, RunCounts& counts) {
  Run* const first_calm = reinterpret_cast<Run*>(&counts + 1);
  Run* const first_loud = first_calm + padded_cols / kRunCols;
  Run* calm = first_calm;
  Run* loud = first_loud;
  for (std::size_t col = 0; col < padded_cols; col += 2 * kRunCols) {
    __m256i raised[Rows];
    __m256i top_pairs{};
    __m256i top_lanes{};
    unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
      raised[row] = flip_signs(read(codes + row * padded_cols + col));
      const __m256i pairs = _mm256_maddubs_epi16(raised[row], _mm256_set1_epi8(1));
      const __m256i halves = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0x4e));
      top_pairs = _mm256_max_epi16(top_pairs, pairs);
      top_lanes =
          _mm256_max_epi16(top_lanes, _mm256_add_epi16(halves, _mm256_shuffle_epi32(halves, 0xb1)));
    });
    unrolled<2>([&](auto half) PLANGATE_INLINE_LAMBDA {
      const auto list = [&](Run& run, std::int16_t kept) PLANGATE_INLINE_LAMBDA {
        run.first_col = col + half * kRunCols;
        unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
          _mm_storeu_si128(
              reinterpret_cast<__m128i*>(run.codes[row]),
              _mm_and_si128(_mm256_extracti128_si256(raised[row], decltype(half)::value),
                            _mm_set1_epi16(kept)));
        });
      };
      const std::uint32_t own = 0xffffU << (16 * half);
      if ((too_loud(top_pairs) & own) != 0) {
        list(*loud++, 0xff);
        list(*loud++, ~0xff);
        return;
      }
      // Which list it joins is too irregular for a branch.
      const std::size_t is_loud = (too_loud(top_lanes) & own) != 0 ? 1 : 0;
      list(*(calm + (loud - calm) * is_loud), -1);
      loud += is_loud;
      calm += 1 - is_loud;
    });
  }
  counts = {static_cast<std::uint32_t>(calm - first_calm),
            static_cast<std::uint32_t>(loud - first_loud)};
}

// Where each run's weights are, in two neighbouring parts of a panel.
class RunWeights {
 public:
  RunWeights(const PanelJob& job, std::size_t part)
      : first_(job.tiles + 32 * part), scale_bytes_(kTileCols / job.group / 2 * kVectorBytes) {}

  [[nodiscard]] PLANGATE_INLINE const std::uint8_t* at(std::size_t col) const {
    return opaque(first_ + col * kPanelRows + col / kTileCols * scale_bytes_);
  }

 private:
  const std::uint8_t* first_;
  std::size_t scale_bytes_;
};

// In memory, since the sums and operands take all 16 registers.
alignas(32) inline constexpr Narrow kOnes = Narrow{} + 1;
alignas(32) inline constexpr Narrow kSigns = Narrow{} - 0x7f80;

// Calls add(quad, row, part, inputs, weights) for each vector of products in a run.
template <std::size_t Rows, class Add>
PLANGATE_INLINE void walk_run(const Run& run, const std::uint8_t* weights, const Add& add) {
  unrolled<kRunCols / 4>([&](auto quad) PLANGATE_INLINE_LAMBDA {
    __m256i codes[2];
    unrolled<2>([&](auto part) PLANGATE_INLINE_LAMBDA {
      codes[part] = read(weights + quad * kVectorBytes + 32 * part);
      asm volatile("vpxor %1, %0, %0" : "+x"(codes[part]) : "m"(kSigns));
    });
    unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
      const __m256i four = _mm256_set1_epi32(four_codes(run.codes[row] + 4 * quad));
      unrolled<2>([&](auto part)
                      PLANGATE_INLINE_LAMBDA { add(quad, row, part, four, codes[part]); });
    });
  });
}

template <std::size_t Rows>
void add_calm(const Run* run, const Run* end, RunWeights weights, Ints (*dots)[2]) {
  for (; run != end; ++run) {
    Narrow sums[Rows][2];
    walk_run<Rows>(
        *run, weights.at(run->first_col),
        [&](auto quad, auto row, auto part, __m256i inputs, __m256i codes) PLANGATE_INLINE_LAMBDA {
          if constexpr (quad == 0) {
            asm volatile("vpmaddubsw %2, %1, %0" : "=x"(sums[row][part]) : "x"(inputs), "x"(codes));
          } else {
            add_products<Kind::kT2>(sums[row][part], inputs, codes);
          }
          [[maybe_unused]] Ints& dot =
              dots[row][part];  // clang captures nothing for an asm operand.
          if constexpr (quad + 1 == kRunCols / 4)
            asm volatile("vpmaddwd %2, %0, %0; vpaddd %1, %0, %0; vmovdqa %0, %1"
                         : "+x"(sums[row][part]), "+m"(dot)
                         : "m"(kOnes));
        });
  }
}

template <std::size_t Rows>
void add_loud(const Run* run, const Run* end, RunWeights weights, Ints (*dots)[2]) {
  Ints sums[Rows][2];
  unrolled<2 * Rows>([&](auto i)
                         PLANGATE_INLINE_LAMBDA { sums[i / 2][i % 2] = dots[i / 2][i % 2]; });
  for (; run != end; ++run) {
    walk_run<Rows>(*run, weights.at(run->first_col),
                   [&](auto /*quad*/, auto row, auto part, __m256i inputs,
                       __m256i codes) PLANGATE_INLINE_LAMBDA {
                     __m256i products;
                     Ints& sum = sums[row][part];
                     asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                                  : "+x"(sum), "=&x"(products)
                                  : "x"(inputs), "x"(codes), "m"(kOnes));
                   });
  }
  unrolled<2 * Rows>([&](auto i)
                         PLANGATE_INLINE_LAMBDA { dots[i / 2][i % 2] = sums[i / 2][i % 2]; });
}

inline void sum_flat_weights(const PanelJob& job, std::int32_t* sums) {
  for (std::size_t part = 0; part < kParts; ++part) {
    const RunWeights weights(job, part);
    Ints sum{};
    for (std::size_t col = 0; col < job.padded_cols; col += 4)
      sum += same_bits<Ints>(_mm256_madd_epi16(
          _mm256_maddubs_epi16(_mm256_set1_epi8(1), flip_signs(read(weights.at(col)))),
          _mm256_set1_epi16(1)));
    put(sums + kWidth * part, sum);
  }
}

template <std::size_t Rows>
void run_flat(const PanelJob& job, const FlatInputs& inputs) {
  const auto& counts = *static_cast<const RunCounts*>(inputs.tile);
  const Run* calm = reinterpret_cast<const Run*>(&counts + 1);
  const Run* loud = calm + job.padded_cols / kRunCols;
  alignas(32) float align[kPanelRows];
  for (std::size_t part = 0; part < kParts; ++part)
    put(align + kWidth * part, powers(job, part, -1));
  Scales<Kind::kI8> scales;
  scales.decode(job.tiles + least(kTileCols, job.padded_cols) * kPanelRows, false, job.bf16_scales,
                align);
  PanelSums sums[Rows];
  for (std::size_t first = 0; first < kParts; first += 2) {
    // A dot may wrap on its way, but ends within 2^30.
    Ints dots[Rows][2];
    unrolled<2 * Rows>([&](auto i) PLANGATE_INLINE_LAMBDA {
      dots[i / 2][i % 2] =
          same_bits<Ints>(read(inputs.weight_sums + kWidth * (first + i % 2))) * -128;
    });
    add_calm<Rows>(calm, calm + counts.calm, {job, first}, dots);
    if (counts.loud != 0) add_loud<Rows>(loud, loud + counts.loud, {job, first}, dots);
    unrolled<2 * Rows>([&](auto i) PLANGATE_INLINE_LAMBDA {
      const auto dot = same_bits<__m256i>(dots[i / 2][i % 2]);
      const std::size_t part = first + i % 2;
      std::int64_t* lanes = sums[i / 2].lanes + kWidth * part;
      write(lanes, _mm256_mul_epi32(dot, scales.lanes[part][0]));
      write(lanes + 4, _mm256_mul_epi32(_mm256_srli_epi64(dot, 32), scales.lanes[part][1]));
    });
  }
  finish(job, sums);
}

inline constexpr FlatKernel kFlatAvx2{
    .tile_rows = kTileRows,
    .suits = is_rectified,
    .tile_bytes = flat_tile_bytes,
    .prepare =
        [](const std::int8_t* codes, std::size_t rows, std::size_t padded_cols, void* tile) {
          with_count<kTileRows>(rows, [&](auto count) {
            list_runs<count>(codes, padded_cols, *static_cast<RunCounts*>(tile));
          });
        },
    .run =
        [](const PanelJob& job, const FlatInputs& inputs) {
          with_count<kTileRows>(job.rows, [&](auto rows) { run_flat<rows>(job, inputs); });
        },
    .sum_weights = sum_flat_weights};

}  // namespace
}  // namespace plangate::cpu
