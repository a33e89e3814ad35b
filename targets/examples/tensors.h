// SPDX-License-Identifier: Apache-2.0
/* Loading weights. These targets read them in place; a device would copy them to its memory here.
 */
#ifndef EXAMPLE_TENSORS_H
#define EXAMPLE_TENSORS_H

#include <stdlib.h>

#include "gemv.h"

/* A handle is any 64 bits that you like. Here it is the address of a block from malloc. */
static inline void* address_of(pg_handle handle) { return (void*)(uintptr_t)handle; }

static inline int load_block(pg_target* target, const pg_block* block, pg_handle* handles) {
  (void)target;
  for (uint32_t i = 0; i < block->tensor_count; ++i) {
    Tensor* tensor = malloc(sizeof *tensor);
    if (!tensor) {
      while (i > 0) free(address_of(handles[--i]));
      return PG_NO_MEMORY;
    }
    tensor->info = block->tensors[i];
    tensor->data = block->base + block->tensors[i].offset; /* All 64 bits of it. */
    handles[i] = (uintptr_t)tensor;
  }
  return PG_OK;
}

static inline void release(pg_target* target, pg_handle handle) {
  (void)target;
  free(address_of(handle));
}

/* The matrices of a fused launch share their activations, and each has its own output. */
static inline int run_gemv(const pg_op* op) {
  int status = PG_OK;
  for (uint32_t i = 0; i < op->gemv.matrix_count && status == PG_OK; ++i)
    status = gemv(address_of(op->gemv.matrices[i]), &op->gemv, op->rows, op->gemv.out[i]);
  return status;
}

#endif
