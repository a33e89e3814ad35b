// SPDX-License-Identifier: Apache-2.0
#include "engine/target/fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "engine/program/encode.h"
#include "engine/target/state.h"

namespace plangate {
namespace {

void check_matrix(const TensorInfo& info, const Target& target) {
  const Layout layout = info.layout();
  if (!is_quantised(layout.format.kind)) return;
  if (!target.serves(layout.format.kind)) {
    refuse(Reason::kKernelMissing,
           fmt::format("the plan has {} as {}, for which target {} has no gemv", info.name,
                       name_of(layout.format.kind), target.name()),
           "choose other --weights, or a target that has that kind");
  }
  const std::string remedy =
      fmt::format("use a target that takes {} ({} x {})", info.name, layout.rows, layout.cols);
  check_limit(target, "max_inputs", layout.cols, target.caps().max_inputs, remedy);
  check_limit(target, "max_outputs", layout.rows, target.caps().max_outputs, remedy);
}

void check_op(const Instruction& instruction, const Target& target) {
  if (instruction.in_program() || (has_single_step(instruction) && target.serves(instruction.op)))
    return;
  refuse(Reason::kKernelMissing,
         fmt::format("the plan runs {} in {} on the target, and {} lacks it",
                     name_of(instruction.op), name_of(instruction.role), target.name()),
         instruction.op != OpKind::kGemv
             ? "set its executor to target_or_host in the plan, or use a target that has it"
             : "use a target that has it");
}

}  // namespace

bool runs_in_program(Target& target, const pg_instruction& instruction) {
  const pg_caps& caps = target.caps();
  const auto is_within_caps = [&](const pg_weight& weight) {
    return weight.kind >= PG_F32 ||
           (target.serves(static_cast<Kind>(weight.kind)) && weight.cols <= caps.max_inputs &&
            weight.rows <= caps.max_outputs);
  };
  return target.has_programs() &&
         std::ranges::all_of(std::span(instruction.weights, instruction.weight_count),
                             is_within_caps) &&
         target.supports(instruction);
}

Program lower_for(Target& target, const Plan& plan, Phase phase, const std::set<OpKind>& adopted) {
  // Layers repeat their instructions, and each question may be a message to a board.
  std::map<std::string, bool> answers;
  const auto supports = [&](const pg_instruction& instruction) {
    if (adopted.contains(kind_of(instruction))) return true;
    pg_instruction bare = instruction;
    bare.layer = 0;
    bare.state = 0;
    bare.group = std::min(bare.group, 0);
    for (pg_weight& weight : bare.weights) weight.handle = 0;
    const auto [known, is_new] =
        answers.try_emplace(std::string(text_of(bytes_of(std::span(&bare, 1)))));
    if (is_new) known->second = runs_in_program(target, bare);
    return known->second;
  };
  return lower(plan, phase,
               {[&](OpKind op) { return target.serves(op); }, supports,
                target.caps().max_resident_bytes, target.caps().max_buffer_bytes});
}

void check_state_fits(const StateSpec& state, const Target& target, std::size_t context) {
  if (state.executor == Executor::kHost) return;
  const pg_caps& caps = target.caps();
  const std::string on_host = fmt::format("give --on-host {}", name_of(state.op));
  const pg_op op = step_shape(state, context);
  if (state.op == OpKind::kAttnStep) {
    if (!state.in_program && !target.serves(state.kv)) {
      refuse(Reason::kKernelMissing,
             fmt::format("the plan's KV cache is {}, which target {} lacks", name_of(state.kv),
                         target.name()),
             "choose another --kv, or " + on_host);
    }
    check_limit(target, "max_context", op.attn.capacity, caps.max_context,
                "use a shorter sequence, or " + on_host);
    check_limit(target, "max_head_dim", op.attn.head_dim, caps.max_head_dim, on_host);
  } else {
    check_limit(target, "max_head_dim", std::max(op.gdn.key_dim, op.gdn.value_dim),
                caps.max_head_dim, on_host);
  }
  check_limit(target, "max_buffer_bytes", state_bytes(op), caps.max_buffer_bytes, on_host);
}

void check_target_fits(const Plan& plan, Target& target) {
  check_limit(target, "max_rows", plan.max_rows(), target.caps().max_rows,
              fmt::format("give --max-rows {}", target.caps().max_rows));
  std::set<std::size_t> weights;
  for (const Phase phase : plan.phases()) {
    const Program program = lower_for(target, plan, phase);
    for (const Instruction& instruction : program.instructions) {
      if (instruction.executor == Executor::kHost) continue;
      check_op(instruction, target);
      if (instruction.state) check_state_fits(program.states[*instruction.state], target, 1);
      weights.insert(instruction.weights.begin(), instruction.weights.end());
    }
  }
  for (const std::size_t weight : weights) check_matrix(plan.tensors[weight], target);
}

}  // namespace plangate
