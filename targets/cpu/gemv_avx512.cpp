// SPDX-License-Identifier: Apache-2.0
// A register holds 16 weight rows, and vpdpbusd takes four inputs of each at a time. Codes are
// unpacked in registers, once for up to eight activation rows.
#include <cstddef>
#include <cstdint>

#include "targets/cpu/x86.h"

namespace plangate::cpu {
namespace {

struct Avx512 {
  static constexpr std::size_t kMaxRows = 8;

  static constexpr std::size_t slot_of(std::size_t lane) { return even_odd_slot(lane); }
  static constexpr auto sum_codes = sum_codes_avx2;

  // With the intrinsic, GCC 12 copies every accumulator in and out.
  static PLANGATE_INLINE void add_dot(__m512i& sum, __m512i weights, __m512i inputs) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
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

  template <Kind kind, std::size_t Rows>
  static PLANGATE_INLINE void add_group(const Group& group, const float* align, PanelSums* sums) {
    // With few rows, each field is masked where it lies and has a sum of its own, shifted once at
    // the end. That saves the shifts, and gives the multiplier enough independent chains.
    constexpr std::size_t kChains = Rows <= 2 ? kFields<kind> : 1;
    constexpr int kMask = (1 << kBits<kind>)-1;
    __m512i dots[Rows][2][kChains] = {};
    if constexpr (kind != Kind::kI4Offset) {
      PLANGATE_UNROLL
      for (std::size_t row = 0; row < Rows; ++row)
        dots[row][0][0] = dots[row][1][0] =
            _mm512_set1_epi32(group.inputs[row].starts[group.first_step]);
    }
    std::size_t step = 0;
    do {
      PLANGATE_UNROLL
      for (std::size_t vector = 0; vector < kBits<kind>; ++vector) {
        const std::uint8_t* codes = group.codes + step * kStepBytes<kind> + vector * kVectorBytes;
        __builtin_prefetch(codes + kPrefetchBytes);
        __builtin_prefetch(codes + kPrefetchBytes + 64);
        __m512i packed[2] = {_mm512_loadu_si512(codes), _mm512_loadu_si512(codes + 64)};
        asm("" : "+v"(packed[0]), "+v"(packed[1]));  // Loads each once.
        PLANGATE_UNROLL
        for (std::size_t field = 0; field < kFields<kind>; ++field) {
          const auto shift = static_cast<int>(field * kBits<kind>);
          __m512i weights[2];
          PLANGATE_UNROLL
          for (std::size_t half = 0; half < 2; ++half) {
            if constexpr (kind == Kind::kI8) {
              weights[half] = packed[half];
            } else if constexpr (kChains > 1) {
              weights[half] = _mm512_and_si512(packed[half],
                                               _mm512_set1_epi8(static_cast<char>(kMask << shift)));
            } else {
              weights[half] =
                  _mm512_and_si512(_mm512_srli_epi32(packed[half], shift), _mm512_set1_epi8(kMask));
            }
          }
          const std::size_t input =
              (group.first_step + step) * kColStep + 4 * (vector * kFields<kind> + field);
          PLANGATE_UNROLL
          for (std::size_t row = 0; row < Rows; ++row) {
            const __m512i inputs = _mm512_set1_epi32(four_codes(group.inputs[row].codes + input));
            add_dot(dots[row][0][field % kChains], weights[0], inputs);
            add_dot(dots[row][1][field % kChains], weights[1], inputs);
          }
        }
      }
    } while (++step < group.steps);

    PLANGATE_UNROLL
    for (std::size_t half = 0; half < 2; ++half) {
      const __m512i scales = aligned_scales(group, half, group.upper, align);
      PLANGATE_UNROLL
      for (std::size_t row = 0; row < Rows; ++row) {
        __m512i dot = dots[row][half][0];
        PLANGATE_UNROLL
        for (std::size_t field = 1; field < kChains; ++field)
          dot =
              _mm512_add_epi32(dot, _mm512_srai_epi32(dots[row][half][field], field * kBits<kind>));
        const InputBlock& input = group.inputs[row];
        const __m512i multiplier = _mm512_set1_epi32(input.multiplier);
        std::int64_t* lanes = sums[row].lanes + 16 * half;
        // A ternary dot fits 16 bits, where the multiply is cheaper.
        accumulate(lanes,
                   kind == Kind::kT2 ? _mm512_madd_epi16(dot, multiplier)
                                     : _mm512_mullo_epi32(dot, multiplier),
                   scales);
        if constexpr (kind == Kind::kI4Offset) {
          accumulate(lanes, _mm512_set1_epi32(input.starts[group.first_step]),
                     aligned_scales(group, half, true, align));
        }
      }
    }
  }

  static void finish(const PanelJob& job, const PanelSums& sums, std::size_t row) {
    if (job.exact || job.outputs < kPanelRows) return finish_lanes<Avx512>(job, sums, row);
    const __m512i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    for (std::size_t half = 0; half < 2; ++half) {
      const __m512 even =
          _mm512_castps256_ps512(_mm512_cvtepi64_ps(_mm512_load_si512(sums.lanes + 16 * half)));
      const __m512 odd =
          _mm512_castps256_ps512(_mm512_cvtepi64_ps(_mm512_load_si512(sums.lanes + 16 * half + 8)));
      const __m512i exponents = _mm512_cvtepi8_epi32(
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(job.exponents) + half));
      const __m512i units = _mm512_slli_epi32(
          _mm512_add_epi32(exponents, _mm512_set1_epi32(127 - contract::kScaleBits)), 23);
      const __m512 factors =
          _mm512_mul_ps(_mm512_castsi512_ps(units), _mm512_set1_ps(job.scales[row]));
      _mm512_storeu_ps(job.out + row * job.out_stride + 64 * half,
                       _mm512_mul_ps(_mm512_permutex2var_ps(even, order, odd), factors));
    }
  }
};

}  // namespace

extern const GemvKernelSet kAvx512Kernels = kernel_set<Avx512>(Isa::kAvx512);

}  // namespace plangate::cpu
