// SPDX-License-Identifier: Apache-2.0
/* docs/container.md draws the tiles, and docs/numerics.md defines the sum. The integer sum is
 * exact, so you may reorder, split and tile it as you like. */
#include "gemv.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PANEL_ROWS = 32, TILE_COLS = 256, VECTOR_BYTES = 128, ACTIVATION_GROUP = 128 };

static size_t ceil_div(size_t n, size_t step) { return (n + step - 1) / step; }
static size_t least(size_t a, size_t b) { return a < b ? a : b; }
static unsigned bits_of(const pg_tensor* t) {
  return t->kind == PG_T2 ? 2 : t->kind == PG_I8 ? 8 : 4;
}

float half_to_float(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float magnitude = exponent == 0 ? ldexpf((float)fraction, -24)
                                  : ldexpf((float)(1024 + fraction), exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits & 0x8000 ? -magnitude : magnitude;
}

/* A 16-bit scale as a signed integer under 2^24. */
static int32_t aligned_scale(const pg_tensor* t, const uint8_t* at, int exponent) {
  const uint16_t bits = (uint16_t)(at[0] | at[1] << 8);
  const uint32_t wide = (uint32_t)bits << 16;
  float scale = half_to_float(bits);
  if (t->scale_type == PG_SCALE_BF16) memcpy(&scale, &wide, sizeof scale);
  return (int32_t)ldexpf(scale, 23 - exponent);
}

/* A tile of `cols` inputs is its code vectors, and then its scale vectors. */
static size_t tile_bytes(const pg_tensor* t, size_t cols) {
  const size_t groups = ceil_div(cols, t->group);
  return cols * bits_of(t) * PANEL_ROWS / 8 +
         VECTOR_BYTES * (t->kind == PG_I4_OFFSET ? groups : ceil_div(groups, 2));
}

void unpack_row(const Tensor* matrix, size_t n, Row* row) {
  const pg_tensor* t = &matrix->info;
  const unsigned bits = bits_of(t);
  const int has_offsets = t->kind == PG_I4_OFFSET;
  const int bias = has_offsets ? 0 : t->kind == PG_T2 ? 1 : 1 << (bits - 1);
  const size_t padded = ceil_div(t->cols, 32) * 32;
  const size_t panel_bytes =
      padded / TILE_COLS * tile_bytes(t, TILE_COLS) + tile_bytes(t, padded % TILE_COLS);
  const uint8_t exponent = matrix->data[ceil_div(t->rows, PANEL_ROWS) * panel_bytes + n];
  row->exponent = exponent < 128 ? exponent : exponent - 256;

  /* A row owns the same four bytes of every 128-byte vector in its panel. */
  const uint8_t* tile = matrix->data + n / PANEL_ROWS * panel_bytes + 4 * (n % PANEL_ROWS);
  for (size_t first = 0; first < padded; first += TILE_COLS) {
    const size_t cols = least(TILE_COLS, padded - first);
    const uint8_t* lane = tile;
    for (size_t k = first; k < first + cols; lane += VECTOR_BYTES) {
      for (unsigned shift = 0; shift < 8; shift += bits) {
        for (int i = 0; i < 4; ++i)
          row->codes[k++] = (int8_t)(((lane[i] >> shift) & ((1 << bits) - 1)) - bias);
      }
    }
    for (size_t g = 0; g < ceil_div(cols, t->group); ++g) {
      const size_t half = has_offsets ? 2 * g : g;
      const uint8_t* at = lane + half / 2 * VECTOR_BYTES + half % 2 * 2;
      row->scales[first / t->group + g] = aligned_scale(t, at, row->exponent);
      row->offsets[first / t->group + g] =
          has_offsets ? aligned_scale(t, at + 2, row->exponent) : 0;
    }
    tile += tile_bytes(t, cols);
  }
}

static int64_t exact_sum(const Row* row, size_t padded, size_t group, const int8_t* codes,
                         const int32_t* multipliers) {
  int64_t sum = 0;
  for (size_t first = 0, g = 0; first < padded; first += group, ++g) {
    int32_t dot = 0;
    int32_t total = 0;
    for (size_t k = first; k < least(padded, first + group); ++k) {
      dot += row->codes[k] * codes[k];
      total += codes[k];
    }
    /* Each of these products fits 32 bits; only the scales need 64. */
    const int32_t multiplier = multipliers[first / ACTIVATION_GROUP];
    dot *= multiplier;
    total *= multiplier;
    sum += (int64_t)dot * row->scales[g] + (int64_t)total * row->offsets[g];
  }
  return sum;
}

int gemv(const Tensor* matrix, const pg_gemv* op, uint32_t rows, void* out) {
  const size_t outputs = matrix->info.rows;
  const size_t padded = ceil_div(op->cols, 32) * 32;
  const size_t groups = ceil_div(op->cols, matrix->info.group);
  Row row = {calloc(padded, 1), calloc(groups, sizeof(int32_t)), calloc(groups, sizeof(int32_t)),
             0};
  const int status = row.codes && row.scales && row.offsets ? PG_OK : PG_NO_MEMORY;

  for (size_t n = 0; n < outputs && status == PG_OK; ++n) {
    unpack_row(matrix, n, &row);
    const float unit = ldexpf(1, row.exponent - 23);
    for (size_t m = 0; m < rows; ++m) {
      const int64_t sum = exact_sum(&row, padded, matrix->info.group, op->codes + m * padded,
                                    op->multipliers + m * ceil_div(op->cols, ACTIVATION_GROUP));
      if (op->exact) {
        ((int64_t*)out)[m * outputs + n] = sum;
      } else {
        /* The only roundings: one conversion and two multiplications, grouped just like this. */
        ((float*)out)[m * outputs + n] = (float)sum * (unit * op->scales[m]);
      }
    }
  }
  free(row.codes);
  free(row.scales);
  free(row.offsets);
  return status;
}
