// SPDX-License-Identifier: Apache-2.0
#include "engine/program/estimate.h"

#include <cmath>

namespace plangate {

Estimate::Line& Estimate::line(Role role, OpKind op) {
  for (Line& each : lines) {
    if (each.role == role && each.op == op) return each;
  }
  return lines.emplace_back(Line{role, op});
}

double Estimate::seconds() const {
  double total = submissions * seconds_per_submission;
  for (const Line& each : lines) total += each.seconds;
  return total;
}

double Estimate::bytes() const {
  double total = 0;
  for (const Line& each : lines) total += each.bytes;
  return total;
}

EstimatedPass::EstimatedPass(const Plan& plan, std::size_t rows, std::size_t resident_bytes) {
  Plan products_only = in_single_steps(plan);
  for (Step& step : products_only.ops) {
    if (is_optional(step.op)) step.executor = Executor::kHost;
  }
  const Phase phase = phase_of(plan.component_for(rows));
  program = lower(products_only, phase, {});
  whole = lower(plan, phase,
                {.serves = [](OpKind /*op*/) { return true; },
                 .supports = [](const pg_instruction& /*any*/) { return true; },
                 .resident_bytes = resident_bytes});
  const MoeConfig& moe = plan.model.moe;
  const double missed =
      moe.experts == 0 ? 0 : 1 - static_cast<double>(moe.active) / static_cast<double>(moe.experts);
  const auto launch_of = [&](const Instruction& each) {
    return Launch{&each, each.group ? 1 - std::pow(missed, rows) : 1};
  };
  for (const Instruction& each : program.of(Routine::kLayers)) {
    if (each.op == OpKind::kGemv) products.push_back(launch_of(each));
  }
  for (const Instruction& each : whole.of(Routine::kLayers)) {
    if (each.in_program() && each.op != OpKind::kGemv &&
        !(each.op == OpKind::kLmHead && has_single_step(each)))
      others.push_back(launch_of(each));
  }
}

}  // namespace plangate
