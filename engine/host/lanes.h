// SPDX-License-Identifier: Apache-2.0
// A vector of floats as wide as the instruction set that the including file is compiled for.
//
// Files that include this get their own flags, so what they define has internal linkage and they
// call no inline function of another header: the linker could otherwise hand an AVX-512 copy of it
// to a processor that lacks AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "engine/base/numbers.h"
#include "engine/contract/contract.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define PLANGATE_INLINE inline __attribute__((always_inline))
#define PLANGATE_INLINE_LAMBDA __attribute__((always_inline))
#define PLANGATE_UNROLL _Pragma("GCC unroll 16")

namespace plangate {
namespace {

#if defined(__AVX512F__)
inline constexpr std::size_t kWidth = 16;
#elif defined(__AVX2__)
inline constexpr std::size_t kWidth = 8;
#else
inline constexpr std::size_t kWidth = 4;
#endif
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr std::size_t kRegisters = 32;
#else
inline constexpr std::size_t kRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(4 * kWidth)));
using Ints = std::int32_t __attribute__((vector_size(4 * kWidth)));
using Words = std::uint32_t __attribute__((vector_size(4 * kWidth)));
using Shorts = std::uint16_t __attribute__((vector_size(2 * kWidth)));
using Chars = std::int8_t __attribute__((vector_size(kWidth)));
// These have half as many lanes.
using Longs = std::int64_t __attribute__((vector_size(4 * kWidth)));
using LongWords = std::uint64_t __attribute__((vector_size(4 * kWidth)));
using FewFloats = float __attribute__((vector_size(2 * kWidth)));

// Tags for 16-bit floats in memory.
enum class Half : std::uint16_t {};
enum class Brain : std::uint16_t {};

inline constexpr float kInfinity = __builtin_inff();

PLANGATE_INLINE std::size_t least(std::size_t a, std::size_t b) { return a < b ? a : b; }

template <class To, class From>
PLANGATE_INLINE To same_bits(From from) {
  return __builtin_bit_cast(To, from);
}

// Into the second-level cache, which can have more lines on their way from memory than the first.
PLANGATE_INLINE void prefetch(const void* at) { __builtin_prefetch(at, 0, 2); }

// Asks for a line that a stream will reach in 8 KB.
PLANGATE_INLINE void prefetch_ahead(const void* at) {
  prefetch(static_cast<const char*>(at) + 8192);
}

PLANGATE_INLINE Floats splat(float value) { return value - Floats{}; }

PLANGATE_INLINE Floats fused(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  for (std::size_t i = 0; i < kWidth; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
#endif
}

// Gives b where a is NaN.
PLANGATE_INLINE Floats greater(Floats a, Floats b) { return a > b ? a : b; }

PLANGATE_INLINE Ints lane_numbers() {
  Ints numbers{};
  PLANGATE_UNROLL
  for (std::size_t i = 0; i < kWidth; ++i) numbers[i] = static_cast<std::int32_t>(i);
  return numbers;
}

// The first n lanes of x, and `rest` in the others.
PLANGATE_INLINE Floats first_lanes(Floats x, std::size_t n, float rest) {
  return lane_numbers() < static_cast<std::int32_t>(n) ? x : splat(rest);
}

PLANGATE_INLINE Floats widen(Floats x, float /*tag*/) { return x; }

PLANGATE_INLINE Floats widen(Shorts bits, Brain /*tag*/) {
#if defined(__AVX512F__)
  return same_bits<Floats>(same_bits<Words>(_mm512_cvtepu16_epi32(same_bits<__m256i>(bits))) << 16);
#elif defined(__AVX2__)
  return same_bits<Floats>(same_bits<Words>(_mm256_cvtepu16_epi32(same_bits<__m128i>(bits))) << 16);
#else
  return same_bits<Floats>(__builtin_convertvector(bits, Words) << 16);
#endif
}

PLANGATE_INLINE Floats widen(Shorts bits, Half /*tag*/) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(same_bits<__m256i>(bits));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(same_bits<__m128i>(bits));
#elif defined(__aarch64__)
  return vcvt_f32_f16(same_bits<float16x4_t>(bits));
#else
  const Words wide = __builtin_convertvector(bits, Words);
  const Words shifted = (wide & 0x7fff) << 13;
  const auto finite = same_bits<Words>(same_bits<Floats>(shifted) * 0x1p112F);
  return same_bits<Floats>((shifted >= 0x0f800000 ? shifted | 0x7f800000 : finite) |
                           ((wide & 0x8000) << 16));
#endif
}

PLANGATE_INLINE Ints to_ints(Chars codes) {
#if defined(__AVX512F__)
  return same_bits<Ints>(_mm512_cvtepi8_epi32(same_bits<__m128i>(codes)));
#elif defined(__AVX2__)
  return same_bits<Ints>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(same_bits<std::int64_t>(codes))));
#else
  return __builtin_convertvector(codes, Ints);
#endif
}

PLANGATE_INLINE Floats widen(Chars codes, std::int8_t /*tag*/) {
  return __builtin_convertvector(to_ints(codes), Floats);
}

PLANGATE_INLINE Shorts to_halves(Floats x) {
#if defined(__AVX512F__)
  return same_bits<Shorts>(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return same_bits<Shorts>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return same_bits<Shorts>(vcvt_f16_f32(x));
#else
  Shorts bits{};
  for (std::size_t i = 0; i < kWidth; ++i) bits[i] = to_f16(x[i]);
  return bits;
#endif
}

PLANGATE_INLINE FewFloats to_floats(Longs sums) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Rounds once, though it goes through double: a sum that is too long for one first folds its low
  // bits into a sticky bit.
  const auto x = same_bits<LongWords>(sums);
  const LongWords sticky = (x | ((x & 0x7ff) + 0x7ff)) & ~0x7ffULL;
  const LongWords fitted = same_bits<Longs>((x + (1ULL << 53)) >> 54) == 0 ? x : sticky;
  const auto high = same_bits<__m256d>((fitted >> 32) ^ 0x4530000080000000);
  const auto low = same_bits<__m256d>((fitted & 0xffffffff) | 0x4330000000000000);
  return _mm256_cvtpd_ps(high - (0x1p84 + 0x1p63 + 0x1p52) + low);
#else
  return __builtin_convertvector(sums, FewFloats);
#endif
}

// Requires values that fit.
PLANGATE_INLINE Chars to_chars(Ints x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto wide = same_bits<__m256i>(x);
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
  return same_bits<Chars>(_mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)));
#else
  return __builtin_convertvector(x, Chars);
#endif
}

// Reads n <= kWidth elements as floats; the other lanes are zero.
template <class Stored>
PLANGATE_INLINE Floats get(const Stored* from, std::size_t n = kWidth) {
  std::conditional_t<sizeof(Stored) == 4, Floats,
                     std::conditional_t<sizeof(Stored) == 2, Shorts, Chars>>
      raw{};
  __builtin_memcpy(&raw, from, n * sizeof(Stored));
  return widen(raw, Stored{});
}

template <class Stored, class Vector>
PLANGATE_INLINE void put(Stored* to, Vector x, std::size_t n = kWidth) {
  static_assert(sizeof(Vector) == kWidth * sizeof(Stored));
  __builtin_memcpy(to, &x, n * sizeof(Stored));
}

// Calls body(first, lanes) over [0, n). `lanes` is the constant kWidth in all but a last call.
template <class Body>
PLANGATE_INLINE void across(std::size_t n, const Body& body) {
  std::size_t i = 0;
  for (; i + kWidth <= n; i += kWidth) body(i, std::integral_constant<std::size_t, kWidth>());
  if (i < n) body(i, (n - i) % kWidth);
}

// Folds lane i with lane i + Lanes / 2, again and again.
template <std::size_t Lanes = kWidth, class Vector, class Fold>
PLANGATE_INLINE auto fold_lanes(Vector x, const Fold& fold) {
  if constexpr (Lanes == 1) {
    return x[0];
  } else {
    Vector partner{};
    PLANGATE_UNROLL
    for (std::size_t i = 0; i < kWidth; ++i) partner[i] = x[i ^ (Lanes / 2)];
    return fold_lanes<Lanes / 2>(fold(x, partner), fold);
  }
}

// The contract's one-dimensional sum. step(sum, first, lanes) folds elements into their lanes.
template <class Step>
PLANGATE_INLINE float lane_sum(std::size_t n, const Step& step) {
  constexpr std::size_t kParts = contract::kSumLanes / kWidth;
  Floats sums[kParts] = {};
  std::size_t i = 0;
  for (; i + contract::kSumLanes <= n; i += contract::kSumLanes) {
    PLANGATE_UNROLL
    for (std::size_t part = 0; part < kParts; ++part)
      sums[part] =
          step(sums[part], i + part * kWidth, std::integral_constant<std::size_t, kWidth>());
  }
  for (std::size_t part = 0; i < n; ++part, i += kWidth)
    sums[part] = step(sums[part], i, least(kWidth, n - i));
  for (std::size_t half = kParts / 2; half > 0; half /= 2) {
    for (std::size_t part = 0; part < half; ++part) sums[part] += sums[part + half];
  }
  return fold_lanes(sums[0], [](Floats a, Floats b) { return a + b; });
}

template <std::size_t Count>
PLANGATE_INLINE Floats polynomial(const float (&terms)[Count], Floats x) {
  Floats sum = splat(terms[0]);
  PLANGATE_UNROLL
  for (std::size_t i = 1; i < Count; ++i) sum = fused(sum, x, splat(terms[i]));
  return sum;
}

PLANGATE_INLINE Floats exponential(Floats x) {
  const Floats biased = fused(x, splat(contract::kLog2E), splat(contract::kRoundingBias));
  const Floats n = biased - contract::kRoundingBias;
  const Floats r = fused(n, splat(-contract::kLn2Low), fused(n, splat(-contract::kLn2High), x));
  const Floats y = polynomial(contract::kExpTerms, r) *
                   same_bits<Floats>((same_bits<Words>(biased) + 127) << 23);
  return x < contract::kExpMin ? Floats{} : x > contract::kExpMax ? splat(kInfinity) : y;
}

PLANGATE_INLINE Floats sigmoid(Floats x) { return 1.0F / (1.0F + exponential(-x)); }
PLANGATE_INLINE Floats silu(Floats x) { return x / (1.0F + exponential(-x)); }

// Calls body(std::integral_constant of i) for each i under Count. With indices that are constant
// from the start, GCC keeps an array of sums in registers; after a mere pragma, it copies and
// spills.
template <std::size_t Count, class Body>
PLANGATE_INLINE void unrolled(const Body& body) {
  if constexpr (Count > 0) {
    unrolled<Count - 1>(body);
    body(std::integral_constant<std::size_t, Count - 1>());
  }
}

// Calls body(std::integral_constant of n), for 1 <= n <= Most.
template <std::size_t Most, class Body>
PLANGATE_INLINE void with_count(std::size_t n, const Body& body) {
  if constexpr (Most > 1) {
    if (n < Most) return with_count<Most - 1>(n, body);
  }
  body(std::integral_constant<std::size_t, Most>());
}

}  // namespace
}  // namespace plangate
