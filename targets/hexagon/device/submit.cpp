// SPDX-License-Identifier: Apache-2.0
// Reads ops off the wire, and runs them where they lie.
#include "targets/hexagon/device/kernels.h"
#include "targets/hexagon/device/messages.h"

namespace hexagon {
namespace {

constexpr size_t kGuardBytes = 512;
constexpr uint8_t kGuardByte = 0xff;
constexpr uint8_t kPoisonByte = 0x7b;

Arena output_memory;

// One op's outputs, each after some guard bytes, with more after the last.
class Outputs {
 public:
  explicit Outputs(bool guarded) : guarded_(guarded) {}

  // Reads whether the next output is wanted. If so, `place` will point `field` at it.
  template <class T>
  void expect(Request& request, T*& field, uint64_t bytes) {
    field = nullptr;
    if (request.word() == 0) return;
    outputs_[count_++] = {&field, static_cast<size_t>(total_), static_cast<size_t>(bytes)};
    total_ += (bytes + 7) / 8 * 8 + kGuardBytes;
  }

  bool place() {
    uint8_t* base = output_memory.reserve(total_);
    if (base == nullptr) return false;
    if (guarded_) memset(base, kGuardByte, total_);
    for (size_t i = 0; i < count_; ++i) {
      uint8_t* data = base + outputs_[i].offset;
      memcpy(outputs_[i].field, static_cast<const void*>(&data), sizeof data);
      if (guarded_) memset(data, kPoisonByte, outputs_[i].bytes);
    }
    return true;
  }

  void send(Reply& reply) const {
    const uint8_t* base = output_memory.data();
    bool intact = true;
    for (size_t i = 0, from = 0; guarded_ && i <= count_; ++i) {
      for (const size_t end = i < count_ ? outputs_[i].offset : total_; from < end; ++from)
        intact = intact && base[from] == kGuardByte;
      from += i < count_ ? outputs_[i].bytes : 0;
    }
    if (!intact)
      reply.refuse("target-overrun", "a Hexagon kernel wrote outside its outputs",
                   "look at its last panel and its last row");
    for (size_t i = 0; i < count_; ++i) reply.blob(base + outputs_[i].offset, outputs_[i].bytes);
  }

 private:
  struct Output {
    void* field;
    size_t offset;
    size_t bytes;
  };

  bool guarded_;
  Output outputs_[PG_MAX_MATRICES] = {};
  size_t count_ = 0;
  uint64_t total_ = kGuardBytes;
};

bool run_product(Request& request, bool head, size_t rows, Outputs& outputs) {
  pg_gemv op{request.number(), request.number(), request.number()};
  if (op.matrix_count > (head ? 1 : PG_MAX_MATRICES) || op.cols > kMaxInputs)
    die("a product is past the Hexagon worker's caps");
  for (uint32_t& count : op.outputs) count = request.number();
  for (size_t i = 0; i < op.matrix_count; ++i) op.matrices[i] = request.word();
  op.codes = request.array<int8_t>();
  op.multipliers = request.array<int32_t>();
  op.scales = request.array<float>();
  for (size_t i = 0; i < op.matrix_count; ++i)
    outputs.expect(request, op.out[i], uint64_t{rows} * op.outputs[i] * (op.exact != 0 ? 8 : 4));
  if (head) outputs.expect(request, op.best, rows * sizeof(uint32_t));
  return outputs.place() && (head ? lm_head(op, rows) : gemv(op, rows));
}

pg_sequence start_sequence(Request& request) {
  return {.offset = request.word(), .past = request.number(), .commit = request.number()};
}

void finish_sequence(Request& request, pg_sequence& sequence) {
  sequence.buffer = request.word();
  sequence.parents = request.array<int32_t>();
  sequence.positions = request.array<int32_t>();
}

bool run_attention(Request& request, size_t rows, Outputs& outputs) {
  pg_attn op{start_sequence(request), request.number(), request.number(),
             request.number(),        request.number(), request.number()};
  finish_sequence(request, op.sequence);
  op.queries = request.array<float>();
  op.keys = request.array<float>();
  op.values = request.array<float>();
  outputs.expect(request, op.out, uint64_t{rows} * op.heads * op.head_dim * sizeof(float));
  return outputs.place() && attn_step(op, rows);
}

bool run_delta_net(Request& request, size_t rows, Outputs& outputs) {
  pg_gdn op{start_sequence(request), request.number(), request.number(),
            request.number(),        request.number(), request.number(),
            request.word(),          request.word(),   request.word()};
  finish_sequence(request, op.sequence);
  op.inputs = request.array<float>();
  op.decay_in = request.array<float>();
  op.beta_in = request.array<float>();
  outputs.expect(request, op.out, uint64_t{rows} * op.value_heads * op.value_dim * sizeof(float));
  return outputs.place() && gdn_step(op, rows);
}

}  // namespace

void submit(Request& request, Reply& reply, bool guarded) {
  for (size_t left = request.number(); left > 0 && !reply.refused(); --left) {
    const uint32_t kind = request.number();
    request.word();  // The component, the layer and the role, which are only labels.
    request.word();
    request.blob();
    const size_t rows = request.number();
    if (kind > PG_GDN_STEP || rows > kMaxRows) die("an op is past the Hexagon worker's caps");
    Outputs outputs(guarded);
    const bool ran = kind == PG_ATTN_STEP ? run_attention(request, rows, outputs)
                     : kind == PG_GDN_STEP
                         ? run_delta_net(request, rows, outputs)
                         : run_product(request, kind == PG_LM_HEAD, rows, outputs);
    if (!ran) return reply.refuse_for_memory();
    reply.word(rows);
    reply.word(0);
    outputs.send(reply);
  }
}

}  // namespace hexagon
