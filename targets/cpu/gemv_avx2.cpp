// SPDX-License-Identifier: Apache-2.0
// A register holds 8 weight rows. vpmaddubsw saturates at 16 bits, so every unsigned operand is
// kept under 16: int8 codes go through as two nibbles.
#include <cstddef>
#include <cstdint>

#include "targets/cpu/x86.h"

namespace plangate::cpu {
namespace {

struct Avx2 {
  static constexpr std::size_t kMaxRows = 4;
  static constexpr bool kUnrollsSmallGroups = false;
  using Narrow = std::int16_t __attribute__((vector_size(32)));

  static constexpr std::size_t slot_of(std::size_t lane) { return even_odd_slot(lane); }
  static constexpr auto sum_codes = sum_codes_avx2;

  static PLANGATE_INLINE __m256i read(const void* at) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(at));
  }

  static PLANGATE_INLINE __m256i aligned_scales(const Group& group, std::size_t part, bool upper,
                                                const float* align) {
    const __m256i pairs = read(group.scales + 32 * part);
    const __m256i bits =
        upper ? _mm256_srli_epi32(pairs, 16) : _mm256_and_si256(pairs, _mm256_set1_epi32(0xffff));
    const __m256 scales =
        group.bf16 ? _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16))
                   : _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(bits),
                                                      _mm256_extracti128_si256(bits, 1)));
    return _mm256_cvttps_epi32(_mm256_mul_ps(scales, _mm256_load_ps(align + 8 * part)));
  }

  static PLANGATE_INLINE void accumulate(std::int64_t* lanes, __m256i dots, __m256i scales) {
    auto* sums = reinterpret_cast<__m256i*>(lanes);
    const __m256i odd =
        _mm256_mul_epi32(_mm256_srli_epi64(dots, 32), _mm256_srli_epi64(scales, 32));
    _mm256_storeu_si256(sums, _mm256_add_epi64(read(sums), _mm256_mul_epi32(dots, scales)));
    _mm256_storeu_si256(sums + 1, _mm256_add_epi64(read(sums + 1), odd));
  }

  // Adds the products of one step to 16-bit sums: [rows][parts][nibbles of an int8 code].
  template <Kind kind, std::size_t Rows, std::size_t Parts, std::size_t Planes>
  static PLANGATE_INLINE void add_step(const std::uint8_t* codes, const InputBlock* inputs,
                                       std::size_t first_input,
                                       Narrow (&narrow)[Rows][Parts][Planes]) {
    constexpr std::size_t kFieldBits = kind == Kind::kT2 ? 2 : 4;
    const __m256i mask = _mm256_set1_epi8((1 << kFieldBits) - 1);
    PLANGATE_UNROLL
    for (std::size_t vector = 0; vector < kBits<kind>; ++vector) {
      prefetch_ahead(codes + vector * kVectorBytes);
      if (Parts == 4) prefetch_ahead(codes + vector * kVectorBytes + 64);
      PLANGATE_UNROLL
      for (std::size_t field = 0; field < 8 / kFieldBits; ++field) {
        const std::size_t input =
            first_input + 4 * (Planes == 2 ? vector : vector * kFields<kind> + field);
        PLANGATE_UNROLL
        for (std::size_t part = 0; part < Parts; ++part) {
          const __m256i packed = read(codes + vector * kVectorBytes + 32 * part);
          const __m256i weights = _mm256_and_si256(
              _mm256_srli_epi16(packed, static_cast<int>(field * kFieldBits)), mask);
          PLANGATE_UNROLL
          for (std::size_t row = 0; row < Rows; ++row) {
            Narrow& sum = narrow[row][part][field % Planes];
            sum += same_bits<Narrow>(_mm256_maddubs_epi16(
                weights, _mm256_set1_epi32(four_codes(inputs[row].codes + input))));
            asm("" : "+x"(sum));  // Stops the compiler from regrouping the sums, and spilling.
          }
        }
      }
    }
  }

  template <Kind kind, std::size_t Rows>
  static PLANGATE_INLINE void add_group(const Group& group, const float* align, PanelSums* sums) {
    constexpr std::size_t kPlanes = kind == Kind::kI8 ? 2 : 1;
    constexpr std::size_t kParts = Rows * kPlanes <= 2 ? 4 : Rows * kPlanes <= 4 ? 2 : 1;
    for (std::size_t first = 0; first < 4; first += kParts) {
      __m256i dots[Rows][kParts];
      PLANGATE_UNROLL
      for (std::size_t row = 0; row < Rows; ++row) {
        PLANGATE_UNROLL
        for (__m256i& dot : dots[row])
          dot = _mm256_set1_epi32(
              kind == Kind::kI4Offset ? 0 : group.inputs[row].starts[group.first_step]);
      }
      for (std::size_t step = 0; step < group.steps;) {
        // 16 bits hold a whole group of t2, and one step of nibbles: 8 x 2 x 15 x 128.
        Narrow narrow[Rows][kParts][kPlanes] = {};
        do {
          add_step<kind>(group.codes + step * kStepBytes<kind> + 32 * first, group.inputs,
                         (group.first_step + step) * kColStep, narrow);
        } while (++step < group.steps && kind == Kind::kT2);
        PLANGATE_UNROLL
        for (std::size_t i = 0; i < Rows * kParts * kPlanes; ++i) {
          const std::size_t row = i / (kParts * kPlanes);
          const std::size_t part = i / kPlanes % kParts;
          const __m256i wide = _mm256_madd_epi16(same_bits<__m256i>(narrow[row][part][i % kPlanes]),
                                                 _mm256_set1_epi16(i % kPlanes == 1 ? 16 : 1));
          dots[row][part] = _mm256_add_epi32(dots[row][part], wide);
        }
      }
      PLANGATE_UNROLL
      for (std::size_t part = 0; part < kParts; ++part) {
        const __m256i scales = aligned_scales(group, first + part, group.upper, align);
        PLANGATE_UNROLL
        for (std::size_t row = 0; row < Rows; ++row) {
          const InputBlock& input = group.inputs[row];
          std::int64_t* lanes = sums[row].lanes + 8 * (first + part);
          accumulate(lanes,
                     _mm256_mullo_epi32(dots[row][part], _mm256_set1_epi32(input.multiplier)),
                     scales);
          if constexpr (kind == Kind::kI4Offset) {
            accumulate(lanes, _mm256_set1_epi32(input.starts[group.first_step]),
                       aligned_scales(group, first + part, true, align));
          }
        }
      }
    }
  }

  static void finish(const PanelJob& job, const PanelSums& sums, std::size_t row) {
    finish_lanes<Avx2>(job, sums, row);
  }
};

}  // namespace

extern const GemvKernelSet kAvx2Kernels = kernel_set<Avx2>(Isa::kAvx2);

}  // namespace plangate::cpu
