// SPDX-License-Identifier: Apache-2.0
/* One instruction of one run, with its operands found in this process's memory. */
#ifndef EXAMPLE_CALL_H
#define EXAMPLE_CALL_H

#include "plangate_program.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const pg_instruction* op;
  const pg_arguments* run;
  uint32_t rows;
  const void* in[PG_MAX_OPERANDS];
  void* out[PG_MAX_OPERANDS];
  const void* table;
  const void* weights[PG_MAX_OPERANDS];
} Call;

/* The target supplies these two: where a buffer's bytes are, and a tensor's. */
uint8_t* buffer_bytes(pg_handle buffer);
const uint8_t* tensor_bytes(pg_handle tensor);

Call make_call(const pg_instruction* op, const pg_arguments* run);

/* The same work as a single step, so that one kernel serves both interfaces. A product's outputs
 * are its matrices', and a step is for one of the run's sequences. */
pg_gemv as_gemv(const Call* call);
pg_attn as_attn(const Call* call, uint32_t sequence);
pg_gdn as_gdn(const Call* call, uint32_t sequence);

/* Runs any instruction but PG_DO_GEMV and the two steps. Of a PG_DO_LM_HEAD that reads codes, it
 * only searches the logits, which must be there. It is in rows.c. */
void run_on_rows(const Call* call);

#ifdef __cplusplus
}
#endif

#endif
