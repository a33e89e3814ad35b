// SPDX-License-Identifier: Apache-2.0
#include "engine/target/op.h"

#include <fmt/core.h>

#include <cstring>
#include <span>

namespace plangate {

pg_op make_op(OpKind kind, std::size_t rows, Component component, Role role, int layer) {
  pg_op op;
  std::memset(&op, 0, sizeof op);
  op.kind = abi_kind(kind);
  op.rows = rows;
  op.component = static_cast<std::uint32_t>(component);
  op.layer = layer;
  op.role = name_of(role).data();
  return op;
}

std::string describe(const pg_op& op) {
  const auto counted = [](const std::string& count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == "1" ? "" : "s");
  };
  const std::string head =
      fmt::format("{}, {}", name_of(kind_of(op)), counted(std::to_string(op.rows), "row"));
  if (is_product(op)) {
    return fmt::format(
        "{}, {}, {}{}", head, counted(std::to_string(op.gemv.cols), "input"),
        counted(join(std::span(op.gemv.outputs, op.gemv.matrix_count), "+"), "output"),
        op.gemv.exact != 0 ? ", exact sums" : "");
  }
  const pg_sequence& sequence = sequence_of(op);
  const std::string shape =
      op.kind == PG_ATTN_STEP
          ? fmt::format("{}/{} heads of {}, {} cache of {}", op.attn.heads, op.attn.kv_heads,
                        op.attn.head_dim, name_of(static_cast<KvType>(op.attn.kv_type)),
                        op.attn.capacity)
          : fmt::format("{}/{} heads of {}x{}, {} taps", op.gdn.key_heads, op.gdn.value_heads,
                        op.gdn.key_dim, op.gdn.value_dim, op.gdn.taps);
  return fmt::format("{} after {}, {}, {}", head, sequence.past, shape,
                     sequence.commit != 0 ? "committing" : "not committing");
}

std::optional<std::string> shape_problem(const pg_op& op) {
  const auto within = [](std::size_t value, std::size_t high) {
    return value >= 1 && value <= high;
  };
  const auto heads_fit = [&](std::size_t readers, std::size_t shared) {
    return within(readers, kMaxHeads) && shared != 0 && readers % shared == 0;
  };
  if (!within(op.rows, kMaxPrefillRows)) return "an op's rows are out of range";
  if (is_product(op)) {
    const pg_gemv& gemv = op.gemv;
    const bool head = op.kind == PG_LM_HEAD;
    const bool fits =
        within(gemv.cols, contract::kMaxInputs) &&
        within(gemv.matrix_count, head ? 1 : PG_MAX_MATRICES) && gemv.exact <= (head ? 0 : 1) &&
        std::all_of(gemv.outputs, gemv.outputs + gemv.matrix_count,
                    [&](std::size_t outputs) { return within(outputs, kMaxVocabulary); });
    return fits ? std::nullopt : std::optional("a product's shape is out of range");
  }
  const pg_sequence& sequence = sequence_of(op);
  if (sequence.commit > 1 || sequence.past >= kMaxContext || sequence.offset % kVectorBytes != 0 ||
      sequence.offset >> 44 != 0)
    return "a step's sequence is out of range";
  const pg_attn& attn = op.attn;
  const pg_gdn& gdn = op.gdn;
  const bool fits =
      op.kind == PG_ATTN_STEP
          ? heads_fit(attn.heads, attn.kv_heads) && within(attn.head_dim, kMaxHeadDim) &&
                attn.kv_type <= PG_KV_INT8 && attn.capacity % PG_KEY_PAGE == 0 &&
                within(attn.capacity, kMaxContext) && sequence.past + op.rows <= attn.capacity
          : heads_fit(gdn.value_heads, gdn.key_heads) && within(gdn.key_dim, kMaxHeadDim) &&
                within(gdn.value_dim, kMaxHeadDim) && within(gdn.taps, kMaxConvTaps);
  return fits ? std::nullopt : std::optional("a step's shape is out of range");
}

std::size_t state_bytes(const pg_op& op) {
  if (op.kind == PG_ATTN_STEP) return CacheShape(op.attn).bytes();
  return (matrix_floats(op.gdn) + (op.gdn.taps - 1) * channels_of(op.gdn)) * sizeof(float);
}

bool is_chain(const pg_sequence& sequence, std::size_t rows) {
  for (std::size_t row = 0; row < rows; ++row) {
    if (sequence.parents[row] != static_cast<std::int32_t>(row) - 1) return false;
  }
  return true;
}

void set_shape(pg_attn& op, const AttentionConfig& config, KvType type, std::size_t capacity) {
  op.heads = config.heads;
  op.kv_heads = config.kv_heads;
  op.head_dim = config.head_dim;
  op.capacity = round_up(capacity, PG_KEY_PAGE);
  op.kv_type = static_cast<std::uint32_t>(type);
}

void set_shape(pg_gdn& op, const GdnConfig& config) {
  op.key_heads = config.key_heads;
  op.value_heads = config.value_heads;
  op.key_dim = config.key_dim;
  op.value_dim = config.value_dim;
  op.taps = config.conv_taps;
}

std::vector<OpArray> arrays_of(pg_op& op) {
  std::vector<OpArray> arrays;
  const auto input = [&](std::string_view name, Element type, std::size_t cols, void* field) {
    arrays.push_back({name, type, op.rows, cols, false, field});
  };
  const auto output = [&](std::string_view name, Element type, std::size_t cols, void* field) {
    arrays.push_back({name, type, op.rows, cols, true, field});
  };
  if (is_product(op)) {
    pg_gemv& gemv = op.gemv;
    input("codes", Element::kI8, round_up(gemv.cols, kColStep), &gemv.codes);
    input("multipliers", Element::kI32, ceil_div(gemv.cols, contract::kActivationGroup),
          &gemv.multipliers);
    input("scales", Element::kF32, 1, &gemv.scales);
    constexpr std::array kNames{"out0", "out1", "out2", "out3"};
    for (std::size_t i = 0; i < gemv.matrix_count; ++i)
      output(kNames.at(i), gemv.exact != 0 ? Element::kI64 : Element::kF32, gemv.outputs[i],
             &gemv.out[i]);
    if (op.kind == PG_LM_HEAD) output("best", Element::kI32, 1, &gemv.best);
    return arrays;
  }
  input("parents", Element::kI32, 1, &sequence_of(op).parents);
  input("positions", Element::kI32, 1, &sequence_of(op).positions);
  if (op.kind == PG_ATTN_STEP) {
    pg_attn& attn = op.attn;
    const std::size_t dim = attn.head_dim;
    input("queries", Element::kF32, attn.heads * dim, &attn.queries);
    input("keys", Element::kF32, attn.kv_heads * dim, &attn.keys);
    input("values", Element::kF32, attn.kv_heads * dim, &attn.values);
    output("out", Element::kF32, attn.heads * dim, &attn.out);
  } else {
    pg_gdn& gdn = op.gdn;
    input("inputs", Element::kF32, channels_of(gdn), &gdn.inputs);
    input("decay_in", Element::kF32, gdn.value_heads, &gdn.decay_in);
    input("beta_in", Element::kF32, gdn.value_heads, &gdn.beta_in);
    output("out", Element::kF32, std::size_t{gdn.value_heads} * gdn.value_dim, &gdn.out);
  }
  return arrays;
}

}  // namespace plangate
