// SPDX-License-Identifier: Apache-2.0
/* The quantised matrix product, in plain C. Replace its insides with your kernel. */
#ifndef EXAMPLE_GEMV_H
#define EXAMPLE_GEMV_H

#include <stddef.h>

#include "plangate_target.h"

/* A loaded tensor: its description, and its bytes where plangate mapped them. */
typedef struct {
  pg_tensor info;
  const uint8_t* data;
} Tensor;

/* One weight row, unpacked. */
typedef struct {
  int8_t* codes;    /* [cols rounded up to 32] */
  int32_t* scales;  /* [groups], aligned under the row's exponent. */
  int32_t* offsets; /* [groups], likewise; zeros for kinds that have none. */
  int exponent;
} Row;

float half_to_float(uint16_t bits);
void unpack_row(const Tensor* matrix, size_t n, Row* row);

/* out[row][n] for every activation row and weight row: floats, or int64 if op->exact.
 * Gives PG_OK or PG_NO_MEMORY. */
int gemv(const Tensor* matrix, const pg_gemv* op, uint32_t rows, void* out);

#endif
