// SPDX-License-Identifier: Apache-2.0
#include "engine/program/estimate.h"

#include <cmath>
#include <set>

#include "engine/plan/tensor_table.h"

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

std::vector<PlannedLaunch> products_of(const Plan& plan, std::size_t rows, Estimate& estimate) {
  std::vector<PlannedLaunch> products;
  for (const LayerPlan& layer : plan.own_layers()) {
    std::set<Role> roles;
    for (const Fusion& launch : layer.launches) {
      if (launch.op != OpKind::kGemv) continue;
      roles.insert(launch.role);
      const std::string& first = launch.tensors.front();
      products.insert(products.end(), plan.tensor(first, plan.component_for(rows)).input.planes(),
                      {&launch, 1 - std::pow(1 - share_read(plan.model, first), rows)});
    }
    estimate.submissions += static_cast<double>(roles.size());
  }
  if (is_quantised(plan.tensor(plan.head.tensors.front()).format.kind)) {
    products.push_back({&plan.head, 1});
    ++estimate.submissions;
  }
  return products;
}

}  // namespace plangate
