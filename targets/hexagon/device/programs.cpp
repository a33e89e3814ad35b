// SPDX-License-Identifier: Apache-2.0
// Whole programs. Products run on HVX, and every other instruction on the scalar unit.
#include "engine/target/worker/frame.h"
#include "targets/examples/program/call.h"
#include "targets/hexagon/device/kernels.h"
#include "targets/hexagon/device/messages.h"

uint8_t* buffer_bytes(pg_handle buffer) { return hexagon::object_of(buffer).data; }
const uint8_t* tensor_bytes(pg_handle tensor) { return hexagon::object_of(tensor).data; }

namespace hexagon {
namespace {

bool run_instruction(const pg_instruction& op, const pg_arguments& run) {
  const Call call = make_call(&op, &run);
  if (call.rows == 0) return true;
  if (op.op == PG_DO_ATTN_STEP || op.op == PG_DO_GDN_STEP) {
    for (uint32_t i = 0; i < run.sequence_count; ++i) {
      const size_t rows = run.sequences[i].rows;
      if (!(op.op == PG_DO_ATTN_STEP ? attn_step(as_attn(&call, i), rows, op.window)
                                     : gdn_step(as_gdn(&call, i), rows)))
        return false;
    }
    return true;
  }
  const bool reads_codes = op.op == PG_DO_GEMV || (op.op == PG_DO_LM_HEAD && op.input_count == 3);
  if (reads_codes && !gemv(as_gemv(&call), call.rows)) return false;
  if (op.op != PG_DO_GEMV) run_on_rows(&call);
  return true;
}

template <class T>
uint32_t take_array(Request& request, const T*& array) {
  const Blob blob = request.blob();
  array = reinterpret_cast<const T*>(blob.data);
  return blob.bytes / sizeof(T);
}

void transfer(Request& request, Reply& reply) {
  const bool to_host = request.word() != 0;
  const Object& buffer = object_of(request.word());
  const uint64_t offset = request.word();
  const size_t bytes = request.number();
  if (offset + bytes > buffer.bytes) die("the Hexagon worker was asked for bytes outside a buffer");
  to_host ? reply.blob(buffer.data + offset, bytes)
          : static_cast<void>(memcpy(buffer.data + offset, request.blob().data, bytes));
}

void execute(const Object& segment, Request& request, Reply& reply) {
  pg_arguments run{sizeof run};
  run.rows = take_array(request, run.tokens);
  take_array(request, run.positions);
  take_array(request, run.parents);
  run.sequence_count = take_array(request, run.sequences);
  run.state_count = take_array(request, run.states) / run.sequence_count;
  run.group_count = take_array(request, run.group_starts) - 1;
  take_array(request, run.members);
  const auto* instructions = reinterpret_cast<const pg_instruction*>(segment.data);
  const size_t count = segment.bytes / sizeof(pg_instruction);
  for (size_t transfers = request.number(), at = 0;; --transfers) {
    for (const size_t end = transfers == 0 ? count : least(request.number(), count); at < end;
         ++at) {
      if (!run_instruction(instructions[at], run)) return reply.refuse_for_memory();
    }
    if (transfers == 0) return reply.word(0);  // No receipt has anything to tell.
    transfer(request, reply);
  }
}

}  // namespace

void answer_for_program(uint32_t type, Request& request, Reply& reply) {
  using namespace plangate::wire;
  if (type == kExecute) return execute(object_of(request.word()), request, reply);
  if (type == kDiscard) return release(object_of(request.word()));
  if (type == kSupports)
    return reply.word(request.array<pg_instruction>()->op <= PG_DO_ADD_POSITION ? 1 : 0);
  const Blob instructions = request.blob();
  const Object* segment = new_buffer(instructions.bytes);
  if (segment == nullptr) return reply.refuse_for_memory();
  memcpy(segment->data, instructions.data, instructions.bytes);
  reply.word(handle_of(segment));
}

}  // namespace hexagon
