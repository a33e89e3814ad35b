// SPDX-License-Identifier: Apache-2.0
// What the AVX2 and AVX-512 kernels share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "targets/cpu/panel_walk.h"

namespace plangate::cpu {
namespace {

PLANGATE_INLINE std::int32_t four_codes(const std::int8_t* codes) {
  std::int32_t word = 0;
  __builtin_memcpy(&word, codes, sizeof word);
  return word;
}

// Makes GCC use one register and constant offsets, where it would keep an address for each offset.
template <class T>
PLANGATE_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// The 32 x 32 -> 64-bit multiply reads even lanes, so each vector's sums are even rows, then odd.
constexpr std::size_t even_odd_slot(std::size_t lane) {
  return lane / kWidth * kWidth + lane % 2 * (kWidth / 2) + lane % kWidth / 2;
}

inline void sum_codes_avx2(const std::int8_t* codes, std::int32_t* sums) {
  __m256i parts[4];
  PLANGATE_UNROLL
  for (std::size_t step = 0; step < 4; ++step) {
    const __m256i loaded = _mm256_load_si256(reinterpret_cast<const __m256i*>(codes) + step);
    parts[step] =
        _mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), loaded), _mm256_set1_epi16(1));
  }
  const __m256i halves = _mm256_hadd_epi32(_mm256_hadd_epi32(parts[0], parts[1]),
                                           _mm256_hadd_epi32(parts[2], parts[3]));
  _mm_storeu_si128(
      reinterpret_cast<__m128i*>(sums),
      _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

}  // namespace
}  // namespace plangate::cpu
