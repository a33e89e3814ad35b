// SPDX-License-Identifier: Apache-2.0
// The kernels for 512-bit registers. A register holds 16 weight rows, and vpdpbusd takes four
// inputs of each at a time. Codes are unpacked in registers, once for up to eight activation rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "targets/cpu/x86.h"

namespace plangate::cpu {
namespace {

struct Avx512 {
  static constexpr std::size_t kMaxRows = 8;
  static constexpr bool kUnrollsSmallGroups = true;

  static constexpr std::size_t slot_of(std::size_t lane) { return even_odd_slot(lane); }
  static constexpr auto sum_codes = sum_codes_avx2;

  // With the intrinsic, or with __m512i sums, GCC 12 copies every accumulator in and out.
  static PLANGATE_INLINE Ints add_dot(Ints sum, __m512i weights, __m512i inputs) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
    return sum;
  }

  static PLANGATE_INLINE __m512i aligned_scales(const Group& group, std::size_t half, bool upper,
                                                const float* align) {
    const __m512i pairs = _mm512_loadu_si512(group.scales + 64 * half);
    const __m512i bits = upper ? _mm512_srli_epi32(pairs, 16) : pairs;
    const __m512 scales = group.bf16 ? _mm512_castsi512_ps(_mm512_slli_epi32(bits, 16))
                                     : _mm512_cvtph_ps(_mm512_cvtepi32_epi16(bits));
    return _mm512_cvttps_epi32(_mm512_mul_ps(scales, _mm512_load_ps(align + 16 * half)));
  }

  static PLANGATE_INLINE void accumulate(std::int64_t* lanes, __m512i dots, __m512i scales) {
    const __m512i odd =
        _mm512_mul_epi32(_mm512_srli_epi64(dots, 32), _mm512_srli_epi64(scales, 32));
    _mm512_store_si512(lanes,
                       _mm512_add_epi64(_mm512_load_si512(lanes), _mm512_mul_epi32(dots, scales)));
    _mm512_store_si512(lanes + 8, _mm512_add_epi64(_mm512_load_si512(lanes + 8), odd));
  }

  template <Kind kind, std::size_t Rows, std::size_t Chains>
  static PLANGATE_INLINE void add_step(const std::uint8_t* codes, const InputBlock* inputs,
                                       std::size_t first_input, Ints (&dots)[Rows][2][Chains]) {
    constexpr int kMask = (1 << kBits<kind>)-1;
    unrolled<kBits<kind>>([&](auto vector) PLANGATE_INLINE_LAMBDA {
      const std::uint8_t* at = codes + vector * kVectorBytes;
      prefetch_ahead(at);
      prefetch_ahead(at + 64);
      __m512i low = _mm512_loadu_si512(at);
      __m512i high = _mm512_loadu_si512(at + 64);
      asm("" : "+v"(low), "+v"(high));  // Loads each once.
      unrolled<kFields<kind>>([&](auto field) PLANGATE_INLINE_LAMBDA {
        const auto unpack = [&](__m512i packed) PLANGATE_INLINE_LAMBDA {
          constexpr int kPlace = field % Chains * kBits<kind>;
          if constexpr (kind == Kind::kI8) return packed;
          return _mm512_and_si512(_mm512_srli_epi32(packed, field * kBits<kind> - kPlace),
                                  _mm512_set1_epi8(static_cast<char>(kMask << kPlace)));
        };
        const __m512i low_weights = unpack(low);
        const __m512i high_weights = unpack(high);
        unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
          const __m512i four = _mm512_set1_epi32(
              four_codes(inputs[row].codes + first_input + 4 * (vector * kFields<kind> + field)));
          dots[row][0][field % Chains] = add_dot(dots[row][0][field % Chains], low_weights, four);
          dots[row][1][field % Chains] = add_dot(dots[row][1][field % Chains], high_weights, four);
        });
      });
    });
  }

  template <Kind kind, std::size_t Rows>
  static PLANGATE_INLINE void add_group(const Group& group, const float* align, PanelSums* sums) {
    // With few rows, fields are masked where they lie, and each place has a sum of its own that is
    // shifted once at the end. That saves shifts, and gives the multiplier independent chains.
    constexpr std::size_t kChains = Rows == 1                        ? kFields<kind>
                                    : Rows <= 3 && kind != Kind::kI8 ? 2
                                                                     : 1;
    Ints dots[Rows][2][kChains];
    unrolled<Rows * kChains>([&](auto i) PLANGATE_INLINE_LAMBDA {
      const bool biased = kind != Kind::kI4Offset && i % kChains == 0;
      dots[i / kChains][0][i % kChains] = dots[i / kChains][1][i % kChains] =
          Ints{} + (biased ? group.inputs[i / kChains].starts[group.first_step] : 0);
    });
    std::size_t step = 0;
    do {
      add_step<kind>(group.codes + step * kStepBytes<kind>, group.inputs,
                     (group.first_step + step) * kColStep, dots);
    } while (++step < group.steps);

    unrolled<2>([&](auto half) PLANGATE_INLINE_LAMBDA {
      const __m512i scales = aligned_scales(group, half, group.upper, align);
      unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
        Ints whole{};
        unrolled<kChains>([&](auto field) PLANGATE_INLINE_LAMBDA {
          whole += dots[row][half][field] >> (field * kBits<kind>);
        });
        const auto dot = same_bits<__m512i>(whole);
        const InputBlock& input = group.inputs[row];
        const __m512i multiplier = _mm512_set1_epi32(input.multiplier);
        std::int64_t* lanes = sums[row].lanes + 16 * half;
        // A ternary dot fits 16 bits, where the multiply is cheaper.
        accumulate(lanes,
                   kind == Kind::kT2 ? _mm512_madd_epi16(dot, multiplier)
                                     : _mm512_mullo_epi32(dot, multiplier),
                   scales);
        if constexpr (kind == Kind::kI4Offset)
          accumulate(lanes, _mm512_set1_epi32(input.starts[group.first_step]),
                     aligned_scales(group, half, true, align));
      });
    });
  }

  static void finish(const PanelJob& job, const PanelSums& sums, std::size_t row) {
    const __m512i order = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
    for (std::size_t first = 0; first < job.outputs; first += 16) {
      const __m512i even = _mm512_load_si512(sums.lanes + first);
      const __m512i odd = _mm512_load_si512(sums.lanes + first + 8);
      write_half(job, row, first, _mm512_permutex2var_epi64(even, order, odd),
                 _mm512_permutex2var_epi64(even, order + 4, odd));
    }
  }

  // Writes those of 16 outputs that exist, from their sums in order.
  static PLANGATE_INLINE void write_half(const PanelJob& job, std::size_t row, std::size_t first,
                                         __m512i low, __m512i high) {
    const auto wanted = static_cast<__mmask16>((1U << least(job.outputs - first, 16)) - 1);
    std::uint8_t* out = job.out + row * job.out_stride + first * (job.exact ? 8 : 4);
    const bool whole = wanted == 0xffff;  // Masked stores are slow on AMD's cores.
    if (job.exact) {
      whole ? _mm512_storeu_si512(out, low) : _mm512_mask_storeu_epi64(out, wanted & 0xff, low);
      whole ? _mm512_storeu_si512(out + 64, high)
            : _mm512_mask_storeu_epi64(out + 64, wanted >> 8, high);
      return;
    }
    const __m512i exponents = _mm512_cvtepi8_epi32(
        _mm_loadu_si128(reinterpret_cast<const __m128i*>(job.exponents + first)));
    const __m512i units = _mm512_slli_epi32(
        _mm512_add_epi32(exponents, _mm512_set1_epi32(127 - contract::kScaleBits)), 23);
    const __m512 values = _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtepi64_ps(low)),
                                             _mm512_cvtepi64_ps(high), 1) *
                          (_mm512_castsi512_ps(units) * job.scales[row]);
    whole ? _mm512_storeu_ps(out, values) : _mm512_mask_storeu_ps(out, wanted, values);
  }
};

}  // namespace
}  // namespace plangate::cpu
