// SPDX-License-Identifier: Apache-2.0
// The float functions of docs/numerics.md, and what the kernels share. The host defines GROUP, the
// size of a work group, and LANES and SPLITS, which shape a product.
#pragma OPENCL FP_CONTRACT OFF
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))

// An array is two arguments: a buffer, and an offset in bytes.
#define ARRAY(name) __global uchar *name##_buffer, ulong name##_offset
#define AS(type, name) ((__global type*)(name##_buffer + name##_offset))

INLINE uint padded_to_32(uint count) { return (count + 31) / 32 * 32; }
INLINE uint magnitude_of(float x) { return as_uint(x) & 0x7fffffff; }
INLINE float two_to(int exponent) { return as_float((exponent + 127) << 23); }

INLINE float exponential(float x) {
  const float biased = fma(x, 0x1.715476p+0f, 0x1.8p+23f);
  const float n = biased - 0x1.8p+23f;
  const float r = fma(n, 0x1.bd0106p-13f, fma(n, -0x1.63p-1f, x));
  const float high = fma(fma(fma(1.0f / 5040, r, 1.0f / 720), r, 1.0f / 120), r, 1.0f / 24);
  const float sum = fma(fma(fma(fma(high, r, 1.0f / 6), r, 0.5f), r, 1.0f), r, 1.0f);
  return x < -87 ? 0.0f : x > 88 ? INFINITY : sum * as_float((as_uint(biased) + 127) << 23);
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
INLINE float silu(float x) { return x / (1 + exponential(-x)); }

INLINE float softplus(float x) {
  const float e = exponential(-fabs(x));
  const float z = e / (2 + e);
  const float zz = z * z;
  const float high = fma(fma(fma(2.0f / 15, zz, 2.0f / 13), zz, 2.0f / 11), zz, 2.0f / 9);
  return fma(z, fma(fma(fma(fma(high, zz, 2.0f / 7), zz, 2.0f / 5), zz, 2.0f / 3), zz, 2.0f), x > 0 ? x : 0.0f);
}

INLINE float error_function(float x) {
  const float t = 1 / (1 + 0.3275911f * fabs(x));
  const float sum = ((((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t + 0.254829592f) * t;
  return copysign(1 - sum * exponential(-(x * x)), x);
}

INLINE float activation(uint kind, float x) {
  if (kind == PG_SILU) return silu(x);
  if (kind == PG_GELU_TANH) return x / (1 + exponential(-(x * fma(x * x, 0.0713548163f, 1.59576912f))));
  if (kind == PG_GELU) return 0.5f * x * (1 + error_function(x * 0.70710678f));
  const float positive = x < 0 ? 0.0f : x;
  return kind == PG_RELU ? positive : positive * positive;
}

INLINE float2 cosine_and_sine(float angle) {
  const double n = rint(angle * 0x1.45f306dc9c883p-1);
  const double r = angle - n * 0x1.921fb54442d18p+0;
  const double z = r * r;
  const float s = r * (((((-1.0 / 39916800 * z + 1.0 / 362880) * z - 1.0 / 5040) * z + 1.0 / 120) * z - 1.0 / 6) * z + 1);
  const float c = ((((-1.0 / 3628800 * z + 1.0 / 40320) * z - 1.0 / 720) * z + 1.0 / 24) * z - 0.5) * z + 1;
  const long quarter = (long)n & 3;
  return quarter == 0 ? (float2)(c, s) : quarter == 1 ? (float2)(-s, c) : quarter == 2 ? (float2)(-c, -s) : (float2)(s, -c);
}

// The end of the contract's sum in sixteen lanes.
INLINE float join_lanes(__local const float* lanes) {
  const float16 all = vload16(0, lanes);
  const float8 eight = all.lo + all.hi;
  const float4 four = eight.lo + eight.hi;
  const float2 two = four.lo + four.hi;
  return two.x + two.y;
}

// The sum of x - centre, or of its squares. The whole work group calls it.
INLINE float sum_in_lanes(__global const float* x, uint count, float centre, bool squares, __local float* lanes) {
  const uint lane = get_local_id(0);
  float sum = 0;
  for (uint i = lane; lane < 16 && i < count; i += 16) sum = fma(x[i] - centre, squares ? x[i] - centre : 1.0f, sum);
  lanes[lane] = sum;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  return join_lanes(lanes);
}

// Each row of `out` is one property of the device's arithmetic, which the host works out too.
KERNEL probe(ARRAY(in), ARRAY(out), uint count) {
  const uint i = get_global_id(0);
  const float a = AS(float, in)[i], b = AS(float, in)[count + i], c = AS(float, in)[2 * count + i];
  __global float* y = AS(float, out) + i;
  y[0] = a * 0x1p-130f + c * 0x1p-135f;
  y[count] = a * b + c;
  y[2 * count] = fma(a, b, c);
  y[3 * count] = a / b;
  y[4 * count] = sqrt(fabs(a));
  y[5 * count] = (float)((long)as_int(a) * as_int(b));
  y[6 * count] = (float)((double)a * b * c - (double)(a * b) * c);
  vstore_half_rte(a * 0x1p-8f, 0, (__global half*)&y[7 * count]);
  y[7 * count] = vload_half(0, (__global half*)&y[7 * count]);
}
