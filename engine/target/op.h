// SPDX-License-Identifier: Apache-2.0
// Facts about a pg_op. Its scalars and arrays are listed once, here, for all the code that copies,
// sends, guards or saves an op.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/contract/contract.h"
#include "engine/include/plangate/plangate_target.h"
#include "engine/plan/plan.h"

namespace plangate {

inline constexpr std::array kTargetOps{OpKind::kGemv, OpKind::kLmHead, OpKind::kAttnStep,
                                       OpKind::kGdnStep};

inline OpKind kind_of(const pg_op& op) { return kTargetOps.at(op.kind); }
inline std::uint32_t abi_kind(OpKind op) {
  return std::ranges::find(kTargetOps, op) - kTargetOps.begin();
}
inline bool is_product(const pg_op& op) { return op.kind == PG_GEMV || op.kind == PG_LM_HEAD; }

// Zeros, but for these.
[[nodiscard]] pg_op make_op(OpKind kind, std::size_t rows, Component component, Role role,
                            int layer);
// "gemv, 4 rows, 576 inputs, 576+192+192 outputs"
[[nodiscard]] std::string describe(const pg_op& op);

// For an op whose numbers came from outside: what is impossible about them, if anything.
[[nodiscard]] std::optional<std::string> shape_problem(const pg_op& op);

// These require a step.
inline pg_sequence& sequence_of(pg_op& op) {
  return op.kind == PG_ATTN_STEP ? op.attn.sequence : op.gdn.sequence;
}
inline const pg_sequence& sequence_of(const pg_op& op) {
  return op.kind == PG_ATTN_STEP ? op.attn.sequence : op.gdn.sequence;
}
// A step's window, or 0. A single step has no field for it, so only plangate's own code is given
// one.
inline auto& window_of(auto& op) { return op.reserved[std::size(op.reserved) - 1]; }
[[nodiscard]] std::size_t state_bytes(const pg_op& op);
[[nodiscard]] bool is_chain(const pg_sequence& sequence, std::size_t rows);

void set_shape(pg_attn& op, const AttentionConfig& config, KvType type, std::size_t capacity);
void set_shape(pg_gdn& op, const GdnConfig& config);
inline std::size_t channels_of(const pg_gdn& op) {
  return 2 * std::size_t{op.key_heads} * op.key_dim + std::size_t{op.value_heads} * op.value_dim;
}
inline std::size_t matrix_floats(const pg_gdn& op) {
  return std::size_t{op.value_heads} * op.key_dim * op.value_dim;
}

// Element indices in an attention state.
struct CacheShape {
  explicit CacheShape(const pg_attn& op)
      : kv_heads(op.kv_heads),
        dim(stored_elements(static_cast<KvType>(op.kv_type), op.head_dim)),
        capacity(op.capacity),
        element(element_bytes(static_cast<KvType>(op.kv_type))) {}

  [[nodiscard]] std::size_t key(std::size_t head, std::size_t position, std::size_t d = 0) const {
    return (head * capacity + position / PG_KEY_PAGE * PG_KEY_PAGE) * dim + d * PG_KEY_PAGE +
           position % PG_KEY_PAGE;
  }
  [[nodiscard]] std::size_t value(std::size_t head, std::size_t position, std::size_t d = 0) const {
    return ((kv_heads + head) * capacity + position) * dim + d;
  }
  [[nodiscard]] std::size_t bytes() const { return 2 * kv_heads * capacity * dim * element; }

  std::size_t kv_heads;
  std::size_t dim;  // With the bytes of any scale.
  std::size_t capacity;
  std::size_t element;
};

// Calls visit(name, field) for each number that shapes the op, in wire order. Handles and labels
// are not among them. Op is pg_op or const pg_op.
template <class Op, class Visit>
void for_each_scalar(Op& op, const Visit& visit) {
  visit("rows", op.rows);
  if (is_product(op)) {
    visit("cols", op.gemv.cols);
    visit("matrix_count", op.gemv.matrix_count);
    visit("exact", op.gemv.exact);
    constexpr std::array kNames{"outputs0", "outputs1", "outputs2", "outputs3"};
    for (std::size_t i = 0; i < PG_MAX_MATRICES; ++i) visit(kNames[i], op.gemv.outputs[i]);
    return;
  }
  visit("offset", sequence_of(op).offset);
  visit("past", sequence_of(op).past);
  visit("commit", sequence_of(op).commit);
  if (op.kind == PG_ATTN_STEP) {
    visit("heads", op.attn.heads);
    visit("kv_heads", op.attn.kv_heads);
    visit("head_dim", op.attn.head_dim);
    visit("capacity", op.attn.capacity);
    visit("kv_type", op.attn.kv_type);
  } else {
    visit("key_heads", op.gdn.key_heads);
    visit("value_heads", op.gdn.value_heads);
    visit("key_dim", op.gdn.key_dim);
    visit("value_dim", op.gdn.value_dim);
    visit("taps", op.gdn.taps);
  }
}

// Calls visit(handle) for each tensor that the op reads.
template <class Op, class Visit>
void for_each_weight(Op& op, const Visit& visit) {
  if (is_product(op)) {
    for (std::size_t i = 0; i < op.gemv.matrix_count; ++i) visit(op.gemv.matrices[i]);
  } else if (op.kind == PG_GDN_STEP) {
    visit(op.gdn.conv);
    visit(op.gdn.decay_rate);
    visit(op.gdn.decay_bias);
  }
}

enum class Element { kI8, kI32, kI64, kF16, kF32 };
constexpr auto enum_names(Element /*unused*/) { return names("I8", "I32", "I64", "F16", "F32"); }
constexpr std::size_t element_bytes(Element type) {
  return type == Element::kI8 ? 1 : type == Element::kF16 ? 2 : type == Element::kI64 ? 8 : 4;
}

// What a state's elements of that size are.
constexpr Element state_element(std::size_t bytes) {
  return bytes == 1 ? Element::kI8 : bytes == 2 ? Element::kF16 : Element::kF32;
}

// One array of an op: [rows][cols].
struct OpArray {
  std::string_view name;
  Element type;
  std::size_t rows;
  std::size_t cols;
  bool is_output;
  void* pointer_field;  // Where in the op its address is kept.

  [[nodiscard]] std::size_t bytes() const { return rows * cols * element_bytes(type); }
  // Null for an output that is not wanted.
  [[nodiscard]] std::uint8_t* data() const { return load<std::uint8_t*>(pointer_field); }
  void point_at(const void* data) const { store(pointer_field, data); }
};

// Inputs first, in wire order. The results refer to `op`.
[[nodiscard]] std::vector<OpArray> arrays_of(pg_op& op);

}  // namespace plangate
