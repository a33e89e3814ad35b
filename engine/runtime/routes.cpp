// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/routes.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "engine/container/container.h"
#include "engine/plan/tensor_table.h"
#include "engine/target/op.h"

namespace plangate {
namespace {

void check_matrices(const Plan& plan, const Target& target) {
  for (const TensorInfo& info : plan.tensors) {
    const std::string& name = info.name;
    const Layout layout = info.layout();
    const bool multiplied =
        is_in_draft_head(plan.model, name)
            ? plan.uses_draft_head()
            : name.starts_with(kTwinPrefix) || share_read(plan.model, name) != 0;
    if (!is_quantised(layout.format.kind) || !multiplied) continue;
    if (!target.serves(layout.format.kind)) {
      refuse(Reason::kKernelMissing,
             fmt::format("the plan has {} as {}, for which target {} has no gemv", name,
                         name_of(layout.format.kind), target.name()),
             "choose other --weights, or a target that has that kind");
    }
    const std::string remedy =
        fmt::format("use a target that takes {} ({} x {})", name, layout.rows, layout.cols);
    check_limit(target, "max_inputs", layout.cols, target.caps().max_inputs, remedy);
    check_limit(target, "max_outputs", layout.rows, target.caps().max_outputs, remedy);
  }
}

void check_step(const Plan& plan, const Target& target, OpKind kind, std::size_t context) {
  const pg_caps& caps = target.caps();
  const std::string on_host = fmt::format("give --on-host {}", name_of(kind));
  pg_op op = make_op(kind, 1, Component::kDecode, Role::kAttn, 0);
  if (kind == OpKind::kAttnStep) {
    if (!target.serves(plan.policy.kv)) {
      refuse(Reason::kKernelMissing,
             fmt::format("the plan's KV cache is {}, which target {} lacks",
                         name_of(plan.policy.kv), target.name()),
             "choose another --kv, or " + on_host);
    }
    set_shape(op.attn, plan.model.attention, plan.policy.kv, context);
    check_limit(target, "max_context", op.attn.capacity, caps.max_context,
                "use a shorter sequence, or " + on_host);
    check_limit(target, "max_head_dim", op.attn.head_dim, caps.max_head_dim, on_host);
  } else {
    set_shape(op.gdn, plan.model.gdn);
    check_limit(target, "max_head_dim", std::max(op.gdn.key_dim, op.gdn.value_dim),
                caps.max_head_dim, on_host);
  }
  check_limit(target, "max_buffer_bytes", state_bytes(op), caps.max_buffer_bytes, on_host);
}

}  // namespace

Executor executor_on(const Target& target, const Step& step) {
  if (step.executor != Executor::kTargetOrHost) return step.executor;
  return target.serves(step.op) ? Executor::kTarget : Executor::kHost;
}

void check_target_fits(const Plan& plan, const Target& target, std::size_t context) {
  check_limit(target, "max_rows", plan.max_rows(), target.caps().max_rows,
              fmt::format("give --max-rows {}", target.caps().max_rows));
  for (const Step& step : plan.ops) {
    if (executor_on(target, step) == Executor::kHost) continue;
    if (!target.serves(step.op)) {
      refuse(Reason::kKernelMissing,
             fmt::format("the plan runs {} in {} on the target, and {} lacks it", name_of(step.op),
                         name_of(step.role), target.name()),
             is_optional(step.op)
                 ? "set its executor to target_or_host in the plan, or use a target that has it"
                 : "use a target that has it");
    }
    if (step.op == OpKind::kAttnStep || step.op == OpKind::kGdnStep)
      check_step(plan, target, step.op, context);
  }
  check_matrices(plan, target);
}

}  // namespace plangate
