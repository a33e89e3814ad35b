// SPDX-License-Identifier: Apache-2.0
/* Single weights of any kind of matrix. docs/container.md draws the tiles. */
#ifndef EXAMPLE_WEIGHTS_H
#define EXAMPLE_WEIGHTS_H

#include "floats.h"

static inline size_t padded_to_32(size_t count) { return (count + 31) / 32 * 32; }

static inline unsigned code_bits(const pg_weight* matrix) {
  return matrix->kind == PG_T2 ? 2 : matrix->kind == PG_I8 ? 8 : 4;
}

static inline size_t bytes_of_tile(const pg_weight* matrix, size_t cols) {
  const size_t groups = (cols + matrix->group - 1) / matrix->group;
  return 4 * cols * code_bits(matrix) +
         128 * (matrix->kind == PG_I4_OFFSET ? groups : (groups + 1) / 2);
}

/* These two require a quantised kind. */
static inline size_t bytes_of_panel(const pg_weight* matrix) {
  const size_t padded = padded_to_32(matrix->cols);
  return padded / 256 * bytes_of_tile(matrix, 256) + bytes_of_tile(matrix, padded % 256);
}

static inline const int8_t* exponents_of(const pg_weight* matrix, const void* data) {
  return (const int8_t*)data + padded_to_32(matrix->rows) / 32 * bytes_of_panel(matrix);
}

static inline float sixteen_bits(const uint8_t* at, int is_bf16) {
  const uint32_t bits = at[0] | (uint32_t)at[1] << 8;
  return is_bf16 ? float_with(bits << 16) : from_half(bits);
}

static inline float float_weight(const pg_weight* matrix, const void* data, size_t row,
                                 size_t col) {
  const size_t at = (row / 32 * matrix->cols + col) * 32 + row % 32;
  if (matrix->kind == PG_PANEL_F32) return ((const float*)data)[at];
  return sixteen_bits((const uint8_t*)data + 2 * at, matrix->kind == PG_PANEL_BF16);
}

static inline float quantised_weight(const pg_weight* matrix, const void* data, size_t row,
                                     size_t col) {
  const unsigned bits = code_bits(matrix);
  const int has_offsets = matrix->kind == PG_I4_OFFSET;
  const int is_bf16 = matrix->scale_type == PG_SCALE_BF16;
  const int bias = has_offsets ? 0 : matrix->kind == PG_T2 ? 1 : 1 << (bits - 1);
  const size_t k = col % 256;
  const size_t left = padded_to_32(matrix->cols) - (col - k);
  const uint8_t* lane = (const uint8_t*)data + row / 32 * bytes_of_panel(matrix) +
                        col / 256 * bytes_of_tile(matrix, 256) + 4 * (row % 32);
  const size_t field = k / 4 * bits;
  const int code = ((lane[field / 8 * 128 + k % 4] >> (field % 8)) & ((1 << bits) - 1)) - bias;
  const size_t half = k / matrix->group * (has_offsets ? 2 : 1);
  const uint8_t* scale =
      lane + 4 * (left < 256 ? left : 256) * bits + half / 2 * 128 + half % 2 * 2;
  const float value = (float)code * sixteen_bits(scale, is_bf16);
  return has_offsets ? value + sixteen_bits(scale + 2, is_bf16) : value;
}

#endif
