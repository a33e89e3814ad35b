// SPDX-License-Identifier: Apache-2.0
// What reads matrices. docs/container.md draws the tiles: one 32-bit lane is one row of weights, so
// neighbouring work items read neighbouring words. A work item takes LANES rows as one vector, and
// SPLITS work items share the tiles of those rows.
#if LANES == 1
#define WIDE(name) name
#define LOAD(at) (*(at))
#define LOAD_HALVES(at) vload_half(0, at)
#define STORE(value, at) (*(at) = (value))
#else
#define JOINED(a, b) a##b
#define JOIN(a, b) JOINED(a, b)
#define WIDE(name) JOIN(name, LANES)
#define LOAD(at) WIDE(vload)(0, at)
#define LOAD_HALVES(at) WIDE(vload_half)(0, at)
#define STORE(value, at) WIDE(vstore)(value, 0, at)
#endif

// Of the low 16 bits, which are finite.
INLINE WIDE(float) widen_scales(WIDE(uint) bits, uint is_bf16) {
  if (is_bf16) return WIDE(as_float)(bits << 16);
  return WIDE(as_float)((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}

#define PRODUCT_PARAMETERS                                                                            \
  uint rows, uint cols, uint outputs, uint group, uint has_offsets, uint is_bf16, uint exact,         \
      ulong tile_bytes, ulong panel_bytes, ARRAY(matrix), ARRAY(exponents), ARRAY(codes),             \
      ARRAY(multipliers), ARRAY(scales), ARRAY(out)
#define PRODUCT_ARGUMENTS                                                                             \
  rows, cols, outputs, group, has_offsets, is_bf16, exact, tile_bytes, panel_bytes, matrix_buffer,    \
      matrix_offset, exponents_buffer, exponents_offset, codes_buffer, codes_offset,                  \
      multipliers_buffer, multipliers_offset, scales_buffer, scales_offset, out_buffer, out_offset

// For `count` rows of activations. The sum is an exact integer, so any split of it is the same.
INLINE void product(const uint bits, const uint count, __local long* shared, PRODUCT_PARAMETERS) {
  const uint n = get_global_id(0) * LANES, split = get_local_id(1), first_row = get_global_id(2) * count;
  const uint padded = padded_to_32(cols), blocks = (cols + 127) / 128;
  const int bias = has_offsets ? 0 : bits == 2 ? 1 : 1 << (bits - 1);
  const WIDE(int) exponent = WIDE(convert_int)(LOAD(AS(char, exponents) + n));
  const WIDE(float) to_units = WIDE(as_float)((150 - exponent) << 23);
  WIDE(long) sums[4] = {0, 0, 0, 0};
  for (uint first = 256 * split; first < padded; first += 256 * SPLITS) {
    __global const uint* lanes = (__global uint*)(AS(uchar, matrix) + n / 32 * panel_bytes + first / 256 * tile_bytes) + n % 32;
    const uint tile = min(256u, padded - first);
    __global const uint* scale_lanes = lanes + tile * bits;
    for (uint g = 0, k = first; k < first + tile; ++g) {
      WIDE(int) dots[4] = {0, 0, 0, 0};
      int totals[4] = {0, 0, 0, 0};
      const uint block = k / 128;
      for (const uint end = min(k + group, first + tile); k < end; k += 32 / bits, lanes += 32) {
        const WIDE(uint) packed = LOAD(lanes);
#pragma unroll
        for (uint i = 0; i < 32 / bits; ++i) {
          const WIDE(int) weight = WIDE(as_int)(packed >> (8 * (i % 4) + i / 4 * bits) & ((1u << bits) - 1));
#pragma unroll
          for (uint r = 0; r < count; ++r) {
            const int code = (AS(char, codes) + (size_t)min(first_row + r, rows - 1) * padded + k)[i];
            dots[r] += weight * code;
            totals[r] += code;
          }
        }
      }
      const WIDE(uint) pair = LOAD(scale_lanes + 32 * (has_offsets ? g : g / 2));
      const WIDE(long) scale = WIDE(convert_long)(WIDE(convert_int)(widen_scales(pair >> (has_offsets ? 0 : 16 * (g % 2)), is_bf16) * to_units));
#pragma unroll
      for (uint r = 0; r < count; ++r) {
        const int multiplier = AS(int, multipliers)[min(first_row + r, rows - 1) * blocks + block];
        sums[r] += WIDE(convert_long)((dots[r] - bias * totals[r]) * multiplier) * scale;
        if (has_offsets)
          sums[r] += WIDE(convert_long)(WIDE(convert_int)(widen_scales(pair >> 16, is_bf16) * to_units)) * (long)(totals[r] * multiplier);
      }
    }
  }
#pragma unroll
  for (uint r = 0; r < count; ++r) STORE(sums[r], shared + (split * count + r) * 32 + n % 32);
#if SPLITS > 1
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  for (uint r = split; r < min(count, rows - first_row); r += SPLITS) {
    for (uint own = n; own < min(n + LANES, outputs); ++own) {
      const size_t at = (size_t)(first_row + r) * outputs + own;
      long sum = 0;
      for (uint s = 0; s < SPLITS; ++s) sum += shared[(s * count + r) * 32 + own % 32];
      if (exact) {
        AS(long, out)[at] = sum;
      } else {
        AS(float, out)[at] = (float)sum * (two_to(AS(char, exponents)[own] - 23) * AS(float, scales)[first_row + r]);
      }
    }
  }
}

#define PRODUCT(bits, count)                                                                          \
  __kernel __attribute__((reqd_work_group_size(32 / LANES, SPLITS, 1))) void product_##bits##_##count( \
      PRODUCT_PARAMETERS) {                                                                           \
    __local long shared[SPLITS * count * 32];                                                         \
    product(bits, count, shared, PRODUCT_ARGUMENTS);                                                  \
  }
PRODUCT(2, 1)
PRODUCT(2, 4)
PRODUCT(4, 1)
PRODUCT(4, 4)
PRODUCT(8, 1)
PRODUCT(8, 4)

// A float sum has one order, so nothing is split.
__kernel __attribute__((reqd_work_group_size(32 / LANES, 1, 1))) void float_product(
    uint cols, uint outputs, uint kind, ulong panel_bytes, ARRAY(matrix), ARRAY(in), ARRAY(out)) {
  const size_t n = get_global_id(0) * LANES, row = get_global_id(1);
  __global const uchar* panel = AS(uchar, matrix) + n / 32 * panel_bytes;
  WIDE(float) sum = 0;
  for (size_t k = 0, at = n % 32; k < cols; ++k, at += 32) {
    const WIDE(float) weight = kind == PG_PANEL_F32   ? LOAD((__global const float*)panel + at)
                               : kind == PG_PANEL_F16 ? LOAD_HALVES((__global const half*)panel + at)
                                                      : WIDE(as_float)(WIDE(convert_uint)(LOAD((__global const ushort*)panel + at)) << 16);
    const WIDE(float) x = AS(float, in)[row * cols + k];
    sum = fma(x, weight, sum);
  }
  float sums[LANES];
  STORE(sum, sums);
  for (uint i = 0; i < LANES && n + i < outputs; ++i) AS(float, out)[row * outputs + n + i] = sums[i];
}

INLINE float sixteen_bits(__global const uchar* at, bool is_bf16) {
  return is_bf16 ? as_float((uint) * (__global const ushort*)at << 16) : vload_half(0, (__global const half*)at);
}

KERNEL embed(uint cols, uint kind, uint bits, uint group, uint is_bf16, ulong tile_bytes, ulong panel_bytes, ARRAY(matrix), ARRAY(tokens),
             ARRAY(out)) {
  const size_t row = get_global_id(1);
  const uint col = get_global_id(0), token = AS(uint, tokens)[row];
  if (col >= cols) return;
  __global const uchar* panel = AS(uchar, matrix) + token / 32 * panel_bytes;
  __global float* y = AS(float, out) + row * cols + col;
  if (kind > PG_F32) {
    const size_t at = col * 32 + token % 32;
    *y = kind == PG_PANEL_F32 ? ((__global const float*)panel)[at] : sixteen_bits(panel + 2 * at, kind == PG_PANEL_BF16);
    return;
  }
  const bool has_offsets = kind == PG_I4_OFFSET;
  const uint k = col % 256, field = k / 4 * bits, which = k / group * (has_offsets ? 2 : 1);
  __global const uchar* lane = panel + col / 256 * tile_bytes + 4 * (token % 32);
  __global const uchar* scale = lane + 4 * min(256u, padded_to_32(cols) - (col - k)) * bits + which / 2 * 128 + which % 2 * 2;
  const int code = (lane[field / 8 * 128 + k % 4] >> (field % 8) & ((1 << bits) - 1)) - (has_offsets ? 0 : bits == 2 ? 1 : 1 << (bits - 1));
  const float value = (float)code * sixteen_bits(scale, is_bf16);
  *y = has_offsets ? value + sixteen_bits(scale + 2, is_bf16) : value;
}
