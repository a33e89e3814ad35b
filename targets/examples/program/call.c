// SPDX-License-Identifier: Apache-2.0
#include "call.h"

#include <stddef.h>

static uint8_t* find(const pg_operand* operand, uint32_t rows_before) {
  return buffer_bytes(operand->buffer) + operand->offset +
         (size_t)rows_before * operand->group_stride;
}

Call make_call(const pg_instruction* op, const pg_arguments* run) {
  const uint32_t before = op->group == PG_ALL_ROWS ? 0 : run->group_starts[op->group];
  Call call = {
      op,  run, op->group == PG_ALL_ROWS ? run->rows : run->group_starts[op->group + 1] - before,
      {0}, {0}, 0,
      {0}};
  for (uint32_t i = 0; i < op->input_count; ++i) call.in[i] = find(&op->inputs[i], before);
  for (uint32_t i = 0; i < op->output_count; ++i) call.out[i] = find(&op->outputs[i], before);
  for (uint32_t i = 0; i < op->weight_count; ++i)
    call.weights[i] = tensor_bytes(op->weights[i].handle);
  if (op->table.cols != 0) call.table = find(&op->table, 0);
  return call;
}

pg_gemv as_gemv(const Call* call) {
  const pg_instruction* op = call->op;
  const size_t rows_before = (size_t)op->plane * call->rows;
  const size_t padded = ((size_t)op->inputs[0].cols + 31) / 32 * 32;
  pg_gemv gemv = {.cols = op->inputs[0].cols,
                  .matrix_count = op->weight_count,
                  .exact = op->scheme != PG_I8_DYNAMIC,
                  .codes = (const int8_t*)call->in[0] + rows_before * padded,
                  .multipliers = call->in[1],
                  .scales = call->in[2]};
  for (uint32_t i = 0; i < op->weight_count; ++i) {
    gemv.outputs[i] = op->outputs[i].cols;
    gemv.matrices[i] = op->weights[i].handle;
    gemv.out[i] = (int64_t*)call->out[i] + rows_before * gemv.outputs[i];
  }
  return gemv;
}

static const pg_state* state_of(const Call* call, uint32_t sequence) {
  return &call->run->states[sequence * call->run->state_count + call->op->state];
}

static pg_sequence sequence_of(const Call* call, uint32_t sequence) {
  const pg_slice* slice = &call->run->sequences[sequence];
  return (pg_sequence){state_of(call, sequence)->buffer,
                       0,
                       slice->past,
                       slice->commit,
                       call->run->parents + slice->first_row,
                       call->run->positions + slice->first_row};
}

static const float* input_of(const Call* call, uint32_t sequence, int i) {
  return (const float*)call->in[i] +
         (size_t)call->run->sequences[sequence].first_row * call->op->inputs[i].cols;
}

static float* output_of(const Call* call, uint32_t sequence) {
  if (!call->out[0]) return NULL;
  return (float*)call->out[0] +
         (size_t)call->run->sequences[sequence].first_row * call->op->outputs[0].cols;
}

pg_attn as_attn(const Call* call, uint32_t sequence) {
  const pg_instruction* op = call->op;
  return (pg_attn){sequence_of(call, sequence),
                   op->heads,
                   op->kv_heads,
                   op->head_dim,
                   state_of(call, sequence)->capacity,
                   op->kv_type,
                   input_of(call, sequence, 0),
                   input_of(call, sequence, 1),
                   input_of(call, sequence, 2),
                   output_of(call, sequence)};
}

pg_gdn as_gdn(const Call* call, uint32_t sequence) {
  const pg_instruction* op = call->op;
  return (pg_gdn){sequence_of(call, sequence),
                  op->key_heads,
                  op->value_heads,
                  op->key_dim,
                  op->value_dim,
                  op->taps,
                  op->weights[0].handle,
                  op->weights[1].handle,
                  op->weights[2].handle,
                  input_of(call, sequence, 0),
                  input_of(call, sequence, 1),
                  input_of(call, sequence, 2),
                  output_of(call, sequence)};
}
