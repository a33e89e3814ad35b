// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/weights.h"

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "engine/host/planes.h"

namespace plangate {

Weights::Weights(const Pack& pack, Target& target, Target& gdn)
    : container_(*pack.container),
      target_(target),
      gdn_(gdn),
      layer_block_(pack.plan.layer_block),
      blocks_(ceil_div(pack.plan.layers.size(), layer_block_) + 1) {
  const auto add = [&](const TensorSpec& spec, const StoredTensor& stored) -> Weight& {
    Weight& weight = weights_.emplace_back(
        Weight{.spec = spec, .view = stored.view(), .input = stored.info.input});
    weight.zero_point_sums = zero_point_sums(weight.input, weight.view);
    return weight;
  };
  for (const TensorSpec& spec : tensor_table(pack.plan.model)) {
    if (spec.in_draft_head && !pack.plan.uses_draft_head()) continue;
    Weight& weight = add(spec, container_.at(spec.name));
    by_name_.emplace(weight.spec.name, &weight);
    if (spec.use != Use::kParameter)
      by_place_[{spec.layer, spec.role, spec.expert}].push_back(&weight);
    if (const StoredTensor* twin = container_.find(twin_name(spec.name)))
      weight.twin = &add(spec, *twin);
  }
  std::map<const Block*, std::size_t> block_bytes;
  std::size_t total_bytes = 0;
  for (Weight& weight : weights_) {
    if (pack.plan.model.hadamard.folded.contains(weight.spec.name))
      weight.signs = container_.at(signs_name(weight.view.layout.cols)).view().floats().data();
    const bool matrix =
        weight.spec.use != Use::kLookup && is_quantised(weight.view.layout.format.kind);
    if (!matrix && weight.spec.role != Role::kGdn) continue;
    Block& block = block_of(weight.spec.layer);
    (matrix ? block.matrices : block.gdn_parameters).push_back(&weight);
    if (!matrix && &gdn != &target) continue;
    block_bytes[&block] += weight.view.layout.bytes();
    total_bytes += weight.view.layout.bytes();
  }
  const std::size_t room = target.caps().max_resident_bytes;
  for (const auto& [block, bytes] : block_bytes) {
    check_limit(target, "max_resident_bytes", bytes, room,
                fmt::format("lower the plan's layer_block from {}, or use smaller --weights",
                            layer_block_));
  }
  if (total_bytes > room) return;
  for (Block& block : blocks_) load(block);
}

const Weight* Weights::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const Weight& Weights::at(std::string_view name) const { return *by_name_.at(name); }

std::vector<const Weight*> Weights::matrices(int layer, Role role,
                                             std::optional<std::size_t> expert) const {
  return by_place_.at({layer, role, expert});
}

void Weights::make_resident(int layer) {
  Block& wanted = block_of(layer);
  if (wanted.resident) return;
  for (Block& block : blocks_) {
    block.handles.clear();
    block.resident = false;
  }
  load(wanted);
}

void Weights::load(Block& block) {
  const std::uint8_t* base = container_.file().bytes().data();
  const auto load_onto = [&](Target& target, const std::vector<Weight*>& weights) {
    std::vector<pg_tensor> tensors;
    tensors.reserve(weights.size());
    for (const Weight* weight : weights)
      tensors.push_back(describe_tensor(weight->spec.name.c_str(), weight->view.layout,
                                        weight->view.data - base));
    std::vector<Owned> handles =
        load_tensors(target, base, container_.file().descriptor(), tensors);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i]->handle = handles[i].get();
      block.handles.push_back(std::move(handles[i]));
    }
  };
  load_onto(target_, block.matrices);
  load_onto(gdn_, block.gdn_parameters);
  block.resident = true;
}

}  // namespace plangate
