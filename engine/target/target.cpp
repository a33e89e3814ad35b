// SPDX-License-Identifier: Apache-2.0
#include "engine/target/target.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "engine/contract/contract.h"
#include "engine/program/encode.h"
#include "engine/target/op.h"

namespace plangate {
namespace {

static_assert(PG_CONTRACT_VERSION == contract::kVersion && PG_MAX_MATRICES == kMaxFusedMatrices);
static_assert(PG_I8 == static_cast<int>(Kind::kI8) && PG_F32 == static_cast<int>(Kind::kF32));
static_assert(PG_SCALE_BF16 == static_cast<int>(ScaleType::kBf16) &&
              PG_KV_INT8 == static_cast<int>(KvType::kInt8));
static_assert(PG_PREFILL == static_cast<int>(Component::kPrefill) &&
              PG_MODELLED == static_cast<int>(Basis::kModelled));

void check_within_caps(const Target& target, const pg_op& op) {
  constexpr std::string_view kRemedy = "use a smaller shape, or a target with a higher limit";
  const pg_caps& caps = target.caps();
  if (!target.serves(kind_of(op)) ||
      (op.kind == PG_ATTN_STEP && !target.serves(static_cast<KvType>(op.attn.kv_type)))) {
    refuse(Reason::kKernelMissing,
           fmt::format("target {} has no kernel for {}", target.name(), describe(op)),
           "use a target that has one");
  }
  check_limit(target, "max_rows", op.rows, caps.max_rows, kRemedy);
  if (op.kind == PG_ATTN_STEP) {
    check_limit(target, "max_context", op.attn.capacity, caps.max_context, kRemedy);
    check_limit(target, "max_head_dim", op.attn.head_dim, caps.max_head_dim, kRemedy);
  } else if (op.kind == PG_GDN_STEP) {
    check_limit(target, "max_head_dim", std::max(op.gdn.key_dim, op.gdn.value_dim),
                caps.max_head_dim, kRemedy);
  } else {
    check_limit(target, "max_inputs", op.gemv.cols, caps.max_inputs, kRemedy);
    for (std::size_t i = 0; i < op.gemv.matrix_count; ++i)
      check_limit(target, "max_outputs", op.gemv.outputs[i], caps.max_outputs, kRemedy);
  }
}

}  // namespace

const TargetCode& Target::code() const {
  static const TargetCode unknown;
  return unknown;
}

bool Target::supports(const pg_instruction& /*instruction*/) { return false; }

pg_handle Target::prepare(const pg_segment& /*segment*/) {
  refuse(Reason::kKernelMissing, fmt::format("target {} runs no programs", name()),
         "use a target that does");
}

void Target::execute(pg_handle /*prepared*/, const pg_arguments& /*arguments*/,
                     std::span<pg_receipt> /*receipts*/) {
  throw std::logic_error("a segment was never prepared");
}

std::string plan_for_target(const Plan* plan) {
  return plan != nullptr ? to_json(in_single_steps(*plan)).dump_compact() : "";
}

void Target::submit(std::span<const pg_op> ops, std::span<pg_receipt> receipts) {
  for (std::size_t i = 0; i < ops.size(); ++i) {
    check_within_caps(*this, ops[i]);
    receipts[i] = {ops[i].rows, 0};
  }
  run(ops, receipts.first(ops.size()));
}

pg_receipt Target::submit(const pg_op& op) {
  pg_receipt receipt{};
  submit({&op, 1}, {&receipt, 1});
  return receipt;
}

bool Target::serves(OpKind op) const { return (caps().ops & PG_BIT(abi_kind(op))) != 0; }

pg_tensor describe_tensor(const char* name, const Layout& layout, std::size_t offset) {
  const pg_weight weight = describe_weight(layout, 0);
  return {name,         offset,      layout.bytes(), weight.kind, weight.scale_type,
          weight.group, weight.rows, weight.cols};
}

Layout layout_of(const pg_tensor& tensor) {
  return layout_of(
      pg_weight{0, tensor.kind, tensor.scale_type, tensor.group, tensor.rows, tensor.cols});
}

std::vector<Owned> load_tensors(Target& target, const std::uint8_t* base, int fd,
                                std::span<const pg_tensor> tensors) {
  for (const pg_tensor& tensor : tensors) {
    const Kind kind = layout_of(tensor).format.kind;
    if (is_quantised(kind) && !target.serves(kind)) {
      refuse(Reason::kKernelMissing,
             fmt::format("{} is {}, for which target {} has no gemv", tensor.name, name_of(kind),
                         target.name()),
             "choose other --weights, or a target that has that kind");
    }
  }
  std::vector<pg_handle> handles(tensors.size());
  if (!tensors.empty())
    target.load_block({base, fd, static_cast<std::uint32_t>(tensors.size()), tensors.data()},
                      handles);
  return collect(handles, [&](pg_handle handle) { return Owned(target, handle); });
}

void check_limit(const Target& target, std::string_view cap, std::size_t value, std::size_t limit,
                 std::string_view remedy) {
  if (value <= limit) return;
  refuse(Reason::kTargetLimit,
         fmt::format("target {} has {} = {}, and {} is needed", target.name(), cap, limit, value),
         std::string(remedy));
}

}  // namespace plangate
