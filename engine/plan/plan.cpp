// SPDX-License-Identifier: Apache-2.0
#include "engine/plan/plan.h"

#include <fmt/core.h>

#include <cmath>
#include <stdexcept>

#include "engine/container/container.h"
#include "engine/plan/tensor_table.h"

namespace plangate {

bool Plan::components_differ() const { return tensors.back().name.starts_with(kTwinPrefix); }

const TensorInfo& Plan::tensor(std::string_view name, Component component) const {
  if (component == Component::kPrefill && components_differ()) {
    const auto twin = std::ranges::find(tensors, twin_name(name), &TensorInfo::name);
    if (twin != tensors.end()) return *twin;
  }
  const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
  if (found == tensors.end())
    throw std::logic_error(fmt::format("the plan has no tensor {}", name));
  return *found;
}

const Step* Plan::find_step(Role role, OpKind op) const {
  const auto found = std::ranges::find_if(
      ops, [&](const Step& step) { return step.role == role && step.op == op; });
  return found == ops.end() ? nullptr : &*found;
}

std::size_t Plan::weight_bytes_per_token() const {
  double bytes = 0;
  for (const TensorInfo& info : tensors)
    bytes += share_read(model, info.name) * static_cast<double>(info.layout().bytes());
  return std::llround(bytes);
}

std::size_t Plan::weights_per_token() const {
  double weights = 0;
  for (const TensorInfo& info : tensors)
    weights +=
        share_read(model, info.name) * static_cast<double>(info.layout().rows * info.layout().cols);
  return std::llround(weights);
}

std::size_t Plan::kv_bytes(std::size_t positions) const {
  const std::size_t local = model.window.layers.size();
  const std::size_t seen = (std::ranges::count(model.layers, Mixer::kAttn) - local) * positions +
                           local * std::min(positions, model.window.size);
  return seen * 2 * model.attention.kv_heads *
         stored_elements(policy.kv, model.attention.head_dim) * element_bytes(policy.kv);
}

std::size_t Plan::recurrent_state_bytes() const {
  if (!model.has(Mixer::kGdn)) return 0;
  const GdnConfig& gdn = model.gdn;
  const std::size_t floats = gdn.key_dim * gdn.value_width() + (gdn.conv_taps - 1) * gdn.channels();
  return std::ranges::count(model.layers, Mixer::kGdn) * floats * sizeof(float);
}

}  // namespace plangate
