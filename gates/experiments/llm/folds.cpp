// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/llm/folds.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

namespace plangate::experiments {

std::vector<TensorSpec> tensors_of_layer(const ModelConfig& config, std::size_t layer) {
  std::vector<TensorSpec> specs = tensor_table(config);
  std::erase_if(specs,
                [&](const TensorSpec& spec) { return spec.layer != static_cast<int>(layer); });
  return specs;
}

bool takes_scheme(const TensorSpec& spec) {
  return spec.use == Use::kProjection && may_have_twin(spec);
}

std::vector<FoldSite> fold_sites(const ModelConfig& config, std::size_t layer) {
  const std::vector<TensorSpec> specs = tensors_of_layer(config, layer);
  const LayerSpec own = layer_specs(config).at(layer);
  const auto find = [&](const std::string& name) {
    return std::ranges::find(specs, name, &TensorSpec::name);
  };
  std::vector<FoldSite> sites;
  const auto add = [&](Slot slot, std::initializer_list<Role> roles,
                       std::optional<std::size_t> expert,
                       const std::function<std::size_t(std::size_t)>& channel = std::identity()) {
    const auto producer = find(own.tensor(slot, expert));
    FoldSite site{.producer = producer->name,
                  .channels = producer->shape.front(),
                  .from_matrix = producer->use != Use::kParameter,
                  .crosses_cache = slot == Slot::kValue};
    if (find(bias_name(site.producer)) != specs.end()) site.bias = bias_name(site.producer);
    for (const TensorSpec& spec : specs) {
      if (spec.use == Use::kParameter || std::ranges::count(roles, spec.role) == 0 ||
          (expert && spec.expert != expert))
        continue;
      if (config.hadamard.folded.contains(spec.name)) return;
      site.consumers.push_back(spec.name);
    }
    for (std::size_t col = 0; col < find(site.consumers.front())->shape.back(); ++col)
      site.channel_of.push_back(static_cast<std::int64_t>(channel(col)));
    sites.push_back(std::move(site));
  };

  add(Slot::kMixerNorm, {Role::kAttnIn, Role::kGdnIn}, {});
  if (own.style.inner_norms) {
    add(Slot::kMixerInnerNorm, {Role::kAttnOut}, {});
  } else if (own.mixer == Mixer::kAttn) {
    const AttentionConfig& a = own.attention;
    add(Slot::kValue, {Role::kAttnOut}, {}, [&](std::size_t col) {
      return col / a.head_dim / (a.heads / a.kv_heads) * a.head_dim + col % a.head_dim;
    });
  } else {
    add(Slot::kDeltaNorm, {Role::kGdnOut}, {},
        [&](std::size_t col) { return col % own.gdn.value_dim; });
  }
  add(Slot::kFeedForwardNorm, {Role::kFfnIn, Role::kRouter, Role::kExpertIn}, {});
  for (const TensorSpec& spec : specs) {
    // Without a gate, the activation stands between the two products.
    if (spec.slot == Slot::kDown && !spec.bias && (own.style.gated || own.style.inner_norms))
      add(own.style.inner_norms ? Slot::kFeedForwardInnerNorm : Slot::kUp, {spec.role},
          spec.expert);
  }
  return sites;
}

}  // namespace plangate::experiments
