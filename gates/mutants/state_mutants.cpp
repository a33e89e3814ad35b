// SPDX-License-Identifier: Apache-2.0
// Faults of the KV cache and the recurrent state.
#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "gates/mutants/catalogue.h"

namespace plangate::gates {
namespace {

// Shuffles the value heads so that head h meets key head h mod key_heads, and shuffles them back.
struct TiledHeads : Tamperer {
  using Tamperer::Tamperer;

  // One key head for each value head, with the wrong one's channels.
  static std::vector<float> spread(const pg_gdn& op, const float* rows, std::size_t count) {
    std::vector<float> wide;
    for (const float* row = rows; row < rows + count * channels_of(op); row += channels_of(op)) {
      for (std::size_t part = 0; part < 2 * std::size_t{op.value_heads}; ++part) {
        const float* head =
            row + (part / op.value_heads * op.key_heads + part % op.value_heads % op.key_heads) *
                      op.key_dim;
        wide.insert(wide.end(), head, head + op.key_dim);
      }
      wide.insert(wide.end(), row + 2 * std::size_t{op.key_heads} * op.key_dim,
                  row + channels_of(op));
    }
    return wide;
  }

  void launch(pg_op op, pg_receipt& /*receipt*/) override {
    if (op.kind != PG_GDN_STEP) return static_cast<void>(inner().submit(op));
    Buffer state = read_state(op);
    inner().submit(op);  // For the history, which the fault leaves right.
    const std::size_t split = matrix_floats(op.gdn) * sizeof(float);
    const std::vector<float> history =
        spread(op.gdn, elements<float>(state).data() + matrix_floats(op.gdn), op.gdn.taps - 1);
    const std::vector<float> inputs = spread(op.gdn, op.gdn.inputs, op.rows);
    const std::vector<float> conv =
        spread(op.gdn, tensors_.at(op.gdn.conv).floats().data(), op.gdn.taps);
    pg_op wrong = op;
    wrong.gdn.key_heads = op.gdn.value_heads;
    const pg_tensor described =
        describe_tensor("conv", {kPlainFloats, op.gdn.taps, channels_of(wrong.gdn)}, 0);
    const std::vector<Owned> weights =
        load_tensors(inner(), bytes_of(conv).data(), -1, {&described, 1});
    const Owned buffer(inner(), inner().alloc(state_bytes(wrong)));
    inner().write(buffer.get(), 0, Bytes(state).first(split));
    inner().write(buffer.get(), split, bytes_of(history));
    wrong.gdn.conv = weights.front().get();
    wrong.gdn.inputs = inputs.data();
    wrong.gdn.sequence.buffer = buffer.get();
    wrong.gdn.sequence.offset = 0;
    inner().submit(wrong);
    inner().copy(op.gdn.sequence.buffer, op.gdn.sequence.offset, buffer.get(), 0, split);
  }
};

// Values up to the next multiple of 16 join the sum, with a weight of zero.
void masked_slots_summed(Tamperer& target, pg_op op) {
  target.inner().submit(op);
  if (op.kind != PG_ATTN_STEP || op.attn.out == nullptr || op.attn.kv_type == PG_KV_INT8) return;
  const CacheShape shape(op.attn);
  const Buffer state = target.read_state(op);
  const Element type = shape.element == 2 ? Element::kF16 : Element::kF32;
  for (std::size_t i = 0; i < std::size_t{op.rows} * op.attn.heads * shape.dim; ++i) {
    const std::size_t head = i / shape.dim % op.attn.heads / (op.attn.heads / shape.kv_heads);
    for (std::size_t slot = op.attn.sequence.positions[i / shape.dim / op.attn.heads] + 1;
         slot % 16 != 0; ++slot) {
      op.attn.out[i] +=
          0 * static_cast<float>(value_of(
                  type, bits_at(type, state.data(), shape.value(head, slot, i % shape.dim))));
    }
  }
}

void one_head_committed(Tamperer& target, pg_op op) {
  if (op.kind != PG_ATTN_STEP || op.attn.out != nullptr)
    return static_cast<void>(target.inner().submit(op));
  const Buffer before = target.read_state(op);
  target.inner().submit(op);
  const CacheShape shape(op.attn);
  target.write_state(op, before, shape.value(1, 0) * shape.element, before.size());
}

template <bool InMatrix>
void rejected_rows_stay(Tamperer& target, pg_op op) {
  if (op.kind != PG_GDN_STEP || op.gdn.sequence.commit != 0 || !is_chain(op.gdn.sequence, op.rows))
    return static_cast<void>(target.inner().submit(op));
  const Buffer before = target.read_state(op);
  op.gdn.sequence.commit = 1;
  target.inner().submit(op);
  const std::size_t split = matrix_floats(op.gdn) * sizeof(float);
  target.write_state(op, before, InMatrix ? split : 0, InMatrix ? before.size() : split);
}

void chunks_start_afresh(Tamperer& target, pg_op op) {
  if (op.kind == PG_GDN_STEP && op.component == PG_PREFILL) op.gdn.sequence.past = 0;
  target.inner().submit(op);
}

void reset_ignored(Tamperer& target, pg_op op) {
  if (op.kind == PG_GDN_STEP && op.layer == 1)
    op.gdn.sequence.past = std::max(op.gdn.sequence.past, 1U);
  target.inner().submit(op);
}

struct HistoryLeftOutOfCopies : Tamperer {
  using Tamperer::Tamperer;
  void launch(pg_op op, pg_receipt& /*receipt*/) override {
    if (op.kind == PG_GDN_STEP)
      matrix_bytes[state_bytes(op)] = matrix_floats(op.gdn) * sizeof(float);
    inner().submit(op);
  }
  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override {
    inner().copy(to, to_offset, from, from_offset,
                 matrix_bytes.contains(bytes) ? matrix_bytes.at(bytes) : bytes);
  }
  std::map<std::size_t, std::size_t> matrix_bytes;  // By the size of the whole state.
};

}  // namespace

std::vector<Mutant> state_mutants() {
  return {
      {"F11", "", "value heads pair with the wrong key head", wrap_in<TiledHeads>},
      {"F17", "", "masked KV slots still enter the sum", wrap_in<Tamperer, masked_slots_summed>},
      {"F19", "", "accepted rows reach only one head's cache",
       wrap_in<Tamperer, one_head_committed>},
      {"F20", "a", "rejected rows stay in the DeltaNet matrix",
       wrap_in<Tamperer, rejected_rows_stay<true>>},
      {"F20", "b", "rejected rows stay in the convolution",
       wrap_in<Tamperer, rejected_rows_stay<false>>},
      {"F21", "", "state is lost between prefill chunks", wrap_in<Tamperer, chunks_start_afresh>},
      {"F22", "", "state survives into the next request", wrap_in<Tamperer, reset_ignored>},
      {"F23", "", "a snapshot leaves out the convolution", wrap_in<HistoryLeftOutOfCopies>},
  };
}

}  // namespace plangate::gates
