// SPDX-License-Identifier: Apache-2.0
/* Whole programs, on the kernels that target.c runs as single steps. A device would record its
 * commands in `prepare`, and in `execute` set their arguments, submit them all, and wait once. */
#include <string.h>

#include "call.h"
#include "steps.h"
#include "tensors.h"

typedef struct {
  uint32_t count;
  pg_instruction instructions[];
} Prepared;

uint8_t* buffer_bytes(pg_handle buffer) { return address_of(buffer); }
const uint8_t* tensor_bytes(pg_handle tensor) { return ((const Tensor*)address_of(tensor))->data; }

/* What is declined here runs as a single step, or on the host. `plan MODEL --program` shows the
 * cost. */
static int supports(pg_target* target, const pg_instruction* op) {
  (void)target;
  if (op->op == PG_DO_ATTN_STEP) return op->window == 0 && op->kv_type != PG_KV_INT8;
  return op->op <= PG_DO_ADD_POSITION; /* A later plangate may have more. */
}

static int prepare(pg_target* target, const pg_segment* segment, pg_handle* handle) {
  (void)target;
  Prepared* prepared = malloc(sizeof *prepared + segment->count * sizeof(pg_instruction));
  if (!prepared) return PG_NO_MEMORY;
  prepared->count = segment->count;
  memcpy(prepared->instructions, segment->instructions, segment->count * sizeof(pg_instruction));
  *handle = (uintptr_t)prepared;
  return PG_OK;
}

static int step(const Call* call, uint32_t sequence) {
  const uint32_t rows = call->run->sequences[sequence].rows;
  if (call->op->op == PG_DO_ATTN_STEP) {
    const pg_attn op = as_attn(call, sequence);
    attn_step(&op, rows, buffer_bytes(op.sequence.buffer));
    return PG_OK;
  }
  const pg_gdn op = as_gdn(call, sequence);
  const GdnWeights weights = {call->weights[0], call->weights[1], call->weights[2]};
  return gdn_step(&op, rows, &weights, address_of(op.sequence.buffer));
}

static int run_instruction(const pg_instruction* op, const pg_arguments* run) {
  const Call call = make_call(op, run);
  int status = PG_OK;
  if (call.rows == 0) return status;
  if (op->op == PG_DO_ATTN_STEP || op->op == PG_DO_GDN_STEP) {
    for (uint32_t i = 0; i < run->sequence_count && status == PG_OK; ++i) status = step(&call, i);
    return status;
  }
  if (op->op == PG_DO_GEMV || (op->op == PG_DO_LM_HEAD && op->input_count == 3))
    status = run_gemv(&(pg_op){.rows = call.rows, .gemv = as_gemv(&call)});
  if (op->op != PG_DO_GEMV && status == PG_OK) run_on_rows(&call);
  return status;
}

static int execute(pg_target* target, pg_handle handle, const pg_arguments* run,
                   pg_receipt* receipts) {
  (void)target;
  (void)receipts;
  const Prepared* prepared = address_of(handle);
  int status = PG_OK;
  for (uint32_t at = 0, next = 0; at <= prepared->count && status == PG_OK; ++at) {
    for (; next < run->transfer_count && run->transfers[next].after == at; ++next) {
      const pg_transfer* each = &run->transfers[next];
      uint8_t* own = buffer_bytes(each->buffer) + each->offset;
      memcpy(each->to_host ? each->host : own, each->to_host ? own : each->host, each->bytes);
    }
    if (at < prepared->count) status = run_instruction(&prepared->instructions[at], run);
  }
  return status;
}

const pg_program_api* plangate_program(void) {
  static const pg_program_api api = {.size = sizeof api,
                                     .supports = supports,
                                     .prepare = prepare,
                                     .execute = execute,
                                     .discard = release};
  return &api;
}
