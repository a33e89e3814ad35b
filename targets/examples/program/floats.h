// SPDX-License-Identifier: Apache-2.0
/* The float functions of docs/numerics.md. Build with -ffp-contract=off: only fmaf may fuse. */
#ifndef EXAMPLE_FLOATS_H
#define EXAMPLE_FLOATS_H

#include <math.h>
#include <stddef.h>

#include "plangate_program.h"

typedef union {
  float value;
  uint32_t bits;
} Float;

static inline float float_with(uint32_t bits) { return (Float){.bits = bits}.value; }
/* As integers, magnitudes keep their order, and infinity and NaN are the largest. */
static inline uint32_t magnitude_of(float x) { return (Float){.value = x}.bits & 0x7fffffff; }
static inline float two_to(int exponent) { return float_with((uint32_t)(exponent + 127) << 23); }
/* To the nearest, and ties to even, for magnitudes under 2^22. */
static inline int nearest(float x) { return (int)(x + 0x1.8p+23F - 0x1.8p+23F); }

static inline float from_half(uint32_t bits) {
  const uint32_t magnitude = (bits & 0x7fff) << 13;
  const float value =
      magnitude >> 23 == 31 ? float_with(magnitude | 0x7f800000) : float_with(magnitude) * 0x1p112F;
  return bits & 0x8000 ? -value : value;
}

static inline float exponential(float x) {
  static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
  if (!(x >= -87 && x <= 88)) return x < 0 ? 0 : x * INFINITY;
  const float n = fmaf(x, 0x1.715476p+0F, 0x1.8p+23F) - 0x1.8p+23F;
  const float r = fmaf(n, 0x1.bd0106p-13F, fmaf(n, -0x1.63p-1F, x));
  float sum = 1.0F / 5040;
  for (int i = 0; i < 7; ++i) sum = fmaf(sum, r, terms[i]);
  return sum * two_to((int)n);
}

static inline float error_function(float x) {
  static const float terms[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                0.254829592F};
  const float t = 1 / (1 + 0.3275911F * fabsf(x));
  float sum = 0;
  for (int i = 0; i < 5; ++i) sum = (sum + terms[i]) * t;
  return copysignf(1 - sum * exponential(-(x * x)), x);
}

static inline float activation(uint32_t kind, float x) {
  /* In integers, since a compiler may make a maximum of `x < 0 ? 0 : x`, and lose the sign of -0.
   */
  const uint32_t bits = (Float){.value = x}.bits;
  const float positive = float_with(bits > 0x80000000 && bits <= 0xff800000 ? 0 : bits);
  switch (kind) {
    case PG_SILU:
      return x / (1 + exponential(-x));
    case PG_GELU_TANH:
      return x / (1 + exponential(-(x * fmaf(x * x, 0.0713548163F, 1.59576912F))));
    case PG_GELU:
      return 0.5F * x * (1 + error_function(x * 0.70710678F));
    default:
      return kind == PG_RELU ? positive : positive * positive;
  }
}

/* The sum of x - centre, or of its squares, in the contract's sixteen lanes. */
static inline float sum_in_lanes(const float* x, size_t count, float centre, int squares) {
  float lanes[16] = {0};
  for (size_t i = 0; i < count; ++i)
    lanes[i % 16] = fmaf(x[i] - centre, squares ? x[i] - centre : 1, lanes[i % 16]);
  for (int half = 8; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

static inline void cosine_and_sine(float angle, float* cosine, float* sine) {
  static const double sines[] = {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1};
  static const double cosines[] = {1.0 / 40320, -1.0 / 720, 1.0 / 24, -1.0 / 2, 1};
  const double n = angle * 0x1.45f306dc9c883p-1 + 0x1.8p+52 - 0x1.8p+52;
  const double r = angle - n * 0x1.921fb54442d18p+0;
  double s = -1.0 / 39916800;
  double c = -1.0 / 3628800;
  for (int i = 0; i < 5; ++i) {
    s = s * (r * r) + sines[i];
    c = c * (r * r) + cosines[i];
  }
  const float turns[] = {(float)c, (float)(r * s), -(float)c, -(float)(r * s)};
  *cosine = turns[-(int64_t)n & 3];
  *sine = turns[(1 - (int64_t)n) & 3];
}

#endif
