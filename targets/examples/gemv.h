// SPDX-License-Identifier: Apache-2.0
/* The quantised matrix product, in plain C. Replace its insides with your kernel. */
#ifndef EXAMPLE_GEMV_H
#define EXAMPLE_GEMV_H

#include "plangate_target.h"

/* A loaded tensor: its description, and its bytes where plangate mapped them. */
typedef struct {
  pg_tensor info;
  const uint8_t* data;
} Tensor;

float half_to_float(uint16_t bits);

/* out[row][n] for every activation row and weight row: floats, or int64 if op->exact.
 * Gives PG_OK or PG_NO_MEMORY. */
int gemv(const Tensor* matrix, const pg_gemv* op, uint32_t rows, void* out);

#endif
