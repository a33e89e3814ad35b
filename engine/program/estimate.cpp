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

EstimatedPass::EstimatedPass(const Plan& plan, std::size_t rows) {
  Plan products_only = plan;
  for (Step& step : products_only.ops) {
    if (is_optional(step.op)) step.executor = Executor::kHost;
  }
  program = lower(products_only, phase_of(plan.component_for(rows)), {});
  double missed = 0;  // The chance that a row is not in a group.
  for (const Routine routine : {Routine::kLayers, Routine::kHead}) {
    for (const Instruction& each : program.of(routine)) {
      if (each.op == OpKind::kRoute)
        missed = 1 - static_cast<double>(each.attributes.active) /
                         static_cast<double>(each.inputs.front().cols);
      if (each.op == OpKind::kGemv)
        products.push_back({&each, each.group ? 1 - std::pow(missed, rows) : 1});
    }
  }
}

}  // namespace plangate
