// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/runtime.h"

#include <numeric>

#include "engine/runtime/routes.h"

namespace plangate {

Runtime::Runtime(const Pack& pack, Target& device, ThreadPool& threads,
                 const HostKernels& host_math)
    : plan(pack.plan),
      target(device),
      pool(threads),
      kernels(host_math),
      host(host_math, threads),
      weights(pack, device, executor(Role::kGdn, OpKind::kGdnStep)),
      parents_(plan.max_rows()),
      positions_(plan.max_rows()) {}

void Runtime::set_rows(std::size_t position, std::size_t count) {
  first_position = position;
  rows = count;
  pass_ = plan.component_for(count);
  std::iota(positions_.data(), positions_.data() + count, static_cast<std::int32_t>(position));
  std::iota(parents_.data(), parents_.data() + count, -1);
  commits_ = true;
}

void Runtime::set_tree(std::size_t position, std::span<const std::int32_t> parents) {
  set_rows(position, parents.size());
  commits_ = false;
  for (std::size_t row = 0; row < rows; ++row) {
    parents_[row] = parents[row];
    positions_[row] =
        parents[row] < 0 ? static_cast<std::int32_t>(position) : positions_[parents[row]] + 1;
  }
}

Target& Runtime::executor(Role role, OpKind op) {
  const Step* step = plan.find_step(role, op);
  return step != nullptr && executor_on(target, *step) == Executor::kTarget ? target : host;
}

pg_sequence Runtime::sequence(pg_handle buffer) const {
  return {.buffer = buffer,
          .past = static_cast<std::uint32_t>(first_position),
          .commit = commits_ ? 1U : 0U,
          .parents = parents_.data(),
          .positions = positions_.data()};
}

void Runtime::submit(Target& to, Role role, std::span<const pg_op> ops,
                     std::span<const std::size_t> weight_bytes) {
  if (ops.empty()) return;
  receipts_.resize(ops.size());
  {
    const Timed timed(*this, role, kind_of(ops.front()));
    to.submit(ops, receipts_);
  }
  if (&to == &target) ++ledger.submissions;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const Executor where =
        &to == &target && receipts_[i].fell_back == 0 ? Executor::kTarget : Executor::kHost;
    count({static_cast<Component>(ops[i].component), role, kind_of(ops[i]), where},
          {1, ops[i].rows, weight_bytes[i], receipts_[i].kernel_rows});
  }
}

void Runtime::count_host_launch(Role role, OpKind op, std::size_t weight_bytes) {
  count({plan.component_for(rows), role, op, Executor::kHost}, {1, rows, weight_bytes, rows});
}

void Runtime::count(const LedgerKey& key, const LedgerCounts& launch) {
  ledger.entries[key] += launch;
}

void Runtime::rms_norm(Role role, const Weight& weight, const float* x, float* out,
                       std::size_t cols) {
  const std::size_t width = weight.view.layout.cols;
  for_rows(role, OpKind::kRmsNorm, cols, [&](std::size_t row) {
    for (std::size_t at = row * cols; at < (row + 1) * cols; at += width)
      kernels.rms_norm(x + at, in_pass(weight).floats(), plan.model.norm_epsilon, out + at, width);
  });
  trace(role, OpKind::kRmsNorm, weight.spec.name, out, cols);
}

void Runtime::silu_gate(Role role, const float* gate, float* x, std::size_t cols) {
  for_rows(role, OpKind::kSiluGate, cols, [&](std::size_t row) {
    kernels.silu_gate(gate + row * cols, x + row * cols, x + row * cols, cols);
  });
  trace(role, OpKind::kSiluGate, "", x, cols);
}

void Runtime::add_residual(Role role, float* x, const float* update) {
  const std::size_t cols = plan.model.hidden;
  for_rows(role, OpKind::kAdd, cols, [&](std::size_t row) {
    kernels.add(x + row * cols, update + row * cols, x + row * cols, cols);
  });
  trace(role, OpKind::kAdd, "residual", x, cols);
}

void Runtime::trace(Role role, OpKind op, std::string_view label, const float* values,
                    std::size_t cols) const {
  if (!observer) return;
  if (subset_.empty())
    return observer({layer, role, op, label, first_position, cols, {values, rows * cols}});
  for (std::size_t row = 0; row < rows; ++row) {
    observer({layer,
              role,
              op,
              label.empty() ? subset_label_ : label,
              first_position + subset_[row],
              cols,
              {values + row * cols, cols}});
  }
}

}  // namespace plangate
