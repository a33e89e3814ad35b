// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/container/container.h"
#include "engine/plan/plan.h"
#include "engine/plan/tensor_table.h"

namespace plangate {
namespace {

constexpr std::size_t kDeviceWindowBytes = std::size_t{3} << 30;

[[noreturn]] void refuse_index(Reason reason, const std::string& detail) {
  refuse(reason, detail, "pack the model again, so that its config and container agree");
}

const TensorInfo& stored_as(const TensorSpec& spec,
                            const std::map<std::string_view, const TensorInfo*>& index) {
  const auto found = index.find(spec.name);
  if (found == index.end())
    refuse_index(Reason::kTensorMissing, fmt::format("the container has no {}", spec.name));
  const TensorInfo& info = *found->second;
  if (info.shape != spec.shape) {
    refuse_index(Reason::kTensorShape, fmt::format("{} is [{}], and the config calls for [{}]",
                                                   spec.name, join(info.shape), join(spec.shape)));
  }
  if (!info.input.is_default() && spec.layer == kNoLayer) {
    refuse_index(Reason::kTensorTypeUnknown, fmt::format("{} cannot take {} activations", spec.name,
                                                         name_of(info.input.scheme)));
  }
  if (info.layout().is_plain() != (spec.use == Use::kParameter) ||
      (spec.use == Use::kRouter && is_quantised(info.format.kind))) {
    refuse_index(Reason::kTensorTypeUnknown,
                 fmt::format("{} cannot be {} in {} order", spec.name, describe(info.format),
                             name_of(info.format.order)));
  }
  if (spec.use != Use::kParameter && spec.use != Use::kLookup &&
      info.shape.back() > max_inputs(info.format.kind)) {
    refuse_index(Reason::kWidthLimit,
                 fmt::format("{} has {} inputs, over the limit of {}", spec.name, info.shape.back(),
                             max_inputs(info.format.kind)));
  }
  return info;
}

const TensorInfo& twin_of(TensorSpec spec, const TensorInfo& info,
                          const std::map<std::string_view, const TensorInfo*>& index) {
  spec.name = twin_name(spec.name);
  if (!may_have_twin(spec) || !index.contains(spec.name)) return info;
  const TensorInfo& twin = stored_as(spec, index);
  if (is_quantised(twin.format.kind) != is_quantised(info.format.kind))
    refuse_index(Reason::kTensorTypeUnknown,
                 fmt::format("only one of {} and {} is quantised", info.name, twin.name));
  return twin;
}

// How each matrix takes its input, in decode and in prefill.
using Inputs = std::map<std::string, std::pair<InputFormat, InputFormat>>;

void fuse(const ModelConfig& config, const Inputs& inputs, std::vector<Fusion>& launches, Role role,
          const TensorInfo& info) {
  const OpKind op = is_quantised(info.format.kind) ? OpKind::kGemv : OpKind::kFloatGemv;
  for (Fusion& launch : launches) {
    if (launch.role == role && launch.op == op && launch.tensors.size() < kMaxFusedMatrices &&
        read_one_input(config, launch.tensors.front(), info.name) &&
        inputs.at(launch.tensors.front()) == inputs.at(info.name)) {
      launch.tensors.push_back(info.name);
      return;
    }
  }
  launches.push_back({role, op, {info.name}});
}

// Lists each (role, op) of a forward pass once, in the order of first use.
class StepTable {
 public:
  explicit StepTable(Plan& plan) : plan_(plan), style_(plan.model.style) {}

  void fill() {
    add(Role::kEmbed, OpKind::kEmbed);
    if (plan_.model.hadamard.embedding) add(Role::kEmbed, OpKind::kHadamard);
    if (plan_.model.embedding_gain != 1) add(Role::kEmbed, OpKind::kScale);
    if (plan_.model.learned_positions) add(Role::kEmbed, OpKind::kAddPosition);
    for (const LayerSpec& spec : layer_specs(plan_.model)) {
      if (spec.in_draft_head) continue;
      const LayerPlan& layer = plan_.layers[spec.index];
      spec.mixer == Mixer::kAttn ? attention(layer, spec) : gdn(layer);
      spec.has_experts() ? experts(layer) : ffn(layer, spec.ffn_bias);
    }
    add(Role::kHead, style_.norm_op());
    rotation(plan_.head);
    const bool quantised = is_quantised(plan_.tensor(plan_.head.tensors.front()).format.kind);
    if (quantised) add(Role::kHead, OpKind::kQuantize);
    add(Role::kHead, OpKind::kLmHead);
  }

 private:
  void add(Role role, OpKind op) {
    if (plan_.find_step(role, op) != nullptr) return;
    plan_.ops.push_back({role, op,
                         op == OpKind::kGemv    ? Executor::kTarget
                         : op == OpKind::kRoute ? Executor::kHost
                                                : Executor::kTargetOrHost});
  }
  void rotation(const Fusion& launch) {
    if (plan_.model.hadamard.folded.contains(launch.tensors.front()))
      add(launch.role, OpKind::kHadamard);
  }
  void projections(const LayerPlan& layer, Role role) {
    for (const Fusion& launch : layer.launches) {
      if (launch.role != role) continue;
      rotation(launch);
      if (launch.op == OpKind::kGemv) add(role, OpKind::kQuantize);
      add(role, launch.op);
    }
  }
  void last_projection(const LayerPlan& layer, Role role) {
    if (style_.inner_norms) add(role, style_.norm_op());
    projections(layer, role);
    if (style_.output_norms) add(role, style_.norm_op());
    add(role, OpKind::kAdd);
  }
  void attention(const LayerPlan& layer, const LayerSpec& spec) {
    const AttentionConfig& config = spec.attention;
    add(Role::kAttnIn, style_.norm_op());
    projections(layer, Role::kAttnIn);
    if (config.qkv_bias) add(Role::kAttnIn, OpKind::kAdd);
    if (config.qk_norm) add(Role::kAttn, OpKind::kRmsNorm);
    if (!spec.rope.empty()) add(Role::kAttn, OpKind::kRope);
    if (config.query_gain != 1) add(Role::kAttn, OpKind::kScale);
    add(spec.attention_role(), OpKind::kAttnStep);
    if (config.output_gate) add(Role::kAttnOut, OpKind::kSigmoidGate);
    last_projection(layer, Role::kAttnOut);
  }
  void gdn(const LayerPlan& layer) {
    add(Role::kGdnIn, OpKind::kRmsNorm);
    projections(layer, Role::kGdnIn);
    add(Role::kGdn, OpKind::kGdnStep);
    add(Role::kGdnOut, OpKind::kRmsNorm);
    add(Role::kGdnOut, OpKind::kSiluGate);
    projections(layer, Role::kGdnOut);
    add(Role::kGdnOut, OpKind::kAdd);
  }
  void ffn(const LayerPlan& layer, bool bias) {
    add(Role::kFfnIn, style_.norm_op());
    projections(layer, Role::kFfnIn);
    if (bias) add(Role::kFfnIn, OpKind::kAdd);
    add(Role::kFfnOut, style_.activation_op());
    last_projection(layer, Role::kFfnOut);
  }
  void experts(const LayerPlan& layer) {
    add(Role::kRouter, style_.norm_op());
    projections(layer, Role::kRouter);
    add(Role::kRouter, OpKind::kRoute);
    projections(layer, Role::kExpertIn);
    add(Role::kExpertOut, style_.activation_op());
    projections(layer, Role::kExpertOut);
    add(Role::kExpertOut, OpKind::kMix);
    add(Role::kExpertOut, OpKind::kAdd);
  }

  Plan& plan_;
  const LayerStyle& style_;
};

}  // namespace

Plan derive_plan(const ModelConfig& config, std::span<const TensorInfo> index,
                 const Policy& policy) {
  std::map<std::string_view, const TensorInfo*> unused;
  for (const TensorInfo& info : index) unused.emplace(info.name, &info);

  Plan plan{.model = config,
            .policy = policy,
            .head = {Role::kHead, OpKind::kLmHead, {std::string(head_name(config))}}};
  for (const LayerSpec& layer : layer_specs(config)) plan.layers.push_back({layer.mixer, {}});
  std::vector<std::size_t> layer_bytes(plan.layers.size());
  std::vector<TensorInfo> twins;
  Inputs inputs;
  for (const TensorSpec& spec : tensor_table(config)) {
    const TensorInfo& info = stored_as(spec, unused);
    unused.erase(spec.name);
    plan.tensors.push_back(info);
    if (spec.layer == kNoLayer) continue;
    layer_bytes[spec.layer] += info.layout().bytes();
    const TensorInfo& twin = twin_of(spec, info, unused);
    if (&twin != &info) {
      unused.erase(twin.name);
      twins.push_back(twin);
      layer_bytes[spec.layer] += twin.layout().bytes();
    }
    inputs[spec.name] = {info.input, twin.input};
    if (spec.use != Use::kParameter)
      fuse(config, inputs, plan.layers[spec.layer].launches, spec.role, info);
  }
  plan.tensors.insert(plan.tensors.end(), twins.begin(), twins.end());
  if (!unused.empty()) {
    refuse_index(Reason::kTensorUnexpected,
                 fmt::format("the container has {}, which the config does not call for",
                             unused.begin()->first));
  }
  plan.layer_block = std::clamp<std::size_t>(kDeviceWindowBytes / std::ranges::max(layer_bytes), 1,
                                             config.layers.size());
  StepTable(plan).fill();
  return plan;
}

Plan in_single_steps(Plan plan) {
  plan.version = 1;
  const bool has_float_head = !is_quantised(plan.tensor(plan.head.tensors.front()).format.kind);
  for (Step& step : plan.ops) {
    if (!is_optional(step.op)) step.executor = facts_of(step.op).executor;
    if (step.role == Role::kLocalAttn || (step.op == OpKind::kLmHead && has_float_head))
      step.executor = Executor::kHost;
  }
  return plan;
}

}  // namespace plangate
