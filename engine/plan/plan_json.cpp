// SPDX-License-Identifier: Apache-2.0
// plan.json. docs/schemas/plan.schema.json is its schema.
#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "engine/container/container.h"
#include "engine/contract/contract.h"
#include "engine/plan/plan.h"
#include "engine/plan/tensor_table.h"

namespace plangate {
namespace {

constexpr std::string_view kPlanFormat = "plangate.plan";

Json to_json(const Fusion& launch) {
  Json json = Json::object(
      {{"role", launch.role}, {"op", launch.op}, {"tensors", Json::array(launch.tensors)}});
  if (launch.expansion != Expansion::kCore) json["expansion"] = launch.expansion;
  return json;
}

Json to_json(const Policy& policy, Component component) {
  Json json = Json::object({{"name", component}, {"max_rows", policy.rows(component)}});
  if (const std::size_t wider = policy.wider_kernels.at(static_cast<std::size_t>(component));
      wider != 0)
    json["kernel_rows"] = wider;
  return json;
}

Json to_json(const Drafting& drafter) {
  return Json::object({{"head", drafter.head},
                       {"k", drafter.k},
                       {"tau", drafter.tau},
                       {"verify_rows", drafter.verify_rows},
                       {"tree", drafter.tree}});
}

Drafting drafting_from(const Field& field) {
  field.allow_only({"head", "k", "tau", "verify_rows", "tree"});
  Drafting drafter{.head = field.at("head").choice<DraftSource>()};
  if (const auto k = field.find("k")) drafter.k = k->size(1, kMaxDecodeRows - 1);
  if (const auto tau = field.find("tau")) drafter.tau = tau->number();
  if (!(drafter.tau >= 0 && drafter.tau <= 1)) field.at("tau").reject("from 0 to 1");
  if (const auto rows = field.find("verify_rows"))
    drafter.verify_rows = rows->size(1, kMaxDecodeRows);
  if (const auto tree = field.find("tree")) drafter.tree = tree->choice<DraftTree>();
  return drafter;
}

// A plan may spell out defaults that this build does not write, and leave out a drafter's.
Json without_defaults(Json plan, const Drafting& drafter) {
  std::erase_if(plan.members(),
                [](const Json::Member& member) { return member.first == "drafter"; });
  if (drafter != Drafting{}) plan["drafter"] = to_json(drafter);
  std::erase(plan["kv"].members(), Json::Member{"rotation", true});
  const auto tidy = [](Json& launch) {
    std::erase(launch.members(), Json::Member{"expansion", Expansion::kCore});
  };
  tidy(plan["lm_head"]);
  for (Json& layer : plan["layers"].items()) {
    for (Json& launch : layer["launches"].items()) tidy(launch);
  }
  return plan;
}

Fusion fusion_from(const Field& field) {
  Fusion launch{field.at("role").choice<Role>(), field.at("op").choice<OpKind>(), {}};
  for (const Field& name : field.at("tensors").items()) launch.tensors.push_back(name.string());
  if (const auto expansion = field.find("expansion"))
    launch.expansion = expansion->choice<Expansion>();
  return launch;
}

Json tensors_json(const Plan& plan) {
  Json::Array tensors;
  for (const TensorInfo& info : plan.tensors) {
    Json& entry = tensors.emplace_back(to_json(info));
    if (info.layout().is_plain() || (info.name == kEmbeddingName && !plan.model.tied_head))
      continue;
    entry["activations"] = is_quantised(info.format.kind) ? name_of(info.input.scheme) : "f32";
  }
  return tensors;
}

}  // namespace

Json to_json(const Plan& plan) {
  Json::Array ops;
  for (const Step& step : plan.ops)
    ops.push_back(
        Json::object({{"role", step.role}, {"op", step.op}, {"executor", step.executor}}));
  Json::Array layers;
  for (const LayerPlan& layer : plan.layers) {
    Json::Array launches;
    for (const Fusion& launch : layer.launches) launches.push_back(to_json(launch));
    layers.push_back(Json::object({{"role", layer.role}, {"launches", launches}}));
  }
  Json json = Json::object({
      {"format", kPlanFormat},
      {"version", plan.version},
      {"contract", contract::kVersion},
      {"model", to_json(plan.model)},
      {"components", Json::Array{to_json(plan.policy, Component::kPrefill),
                                 to_json(plan.policy, Component::kDecode)}},
      {"kv", Json::object({{"dtype", plan.policy.kv}})},
      {"layer_block", plan.layer_block},
      {"ops", ops},
      {"layers", layers},
      {"lm_head", to_json(plan.head)},
      {"tensors", tensors_json(plan)},
  });
  if (!plan.policy.kv_rotation) json["kv"]["rotation"] = false;
  if (plan.policy.drafter != Drafting{}) json["drafter"] = to_json(plan.policy.drafter);
  if (plan.model.hadamard.block != 0) {
    const Json signs = Json::array(collect(rotated_widths(plan.model), signs_name));
    json["hadamard"] = Json::object({{"block", plan.model.hadamard.block}, {"signs", signs}});
  }
  return json;
}

Plan plan_from(const Json& json, std::string_view origin) {
  const JsonOrigin blame{std::string(origin), Reason::kPlanInvalid,
                         "mend the plan; docs/plan.md describes each key"};
  const Field root(json, blame);
  root.format_version(kPlanFormat, kPlanVersion);
  root.require_contract(contract::kVersion,
                        "use the plangate that wrote it, or pack the source again with this one");
  Plan plan{.version = root.at("version").size(),
            .model = config_from(root.at("model").json(), blame),
            .head = fusion_from(root.at("lm_head"))};
  plan.policy.kv = root.at("kv").at("dtype").choice<KvType>();
  plan.policy.kv_rotation = root.at("kv").boolean_or("rotation", true);
  if (const auto drafter = root.find("drafter")) plan.policy.drafter = drafting_from(*drafter);
  for (const Field& component : root.at("components").items()) {
    const bool decode = component.at("name").choice<Component>() == Component::kDecode;
    (decode ? plan.policy.decode_rows : plan.policy.prefill_rows) = component.at("max_rows").size();
    if (const auto wider = component.find("kernel_rows"))
      plan.policy.wider_kernels.at(static_cast<std::size_t>(
          decode ? Component::kDecode : Component::kPrefill)) = wider->size(1, kMaxPrefillRows);
  }
  plan.layer_block = root.at("layer_block").size();
  for (const Field& step : root.at("ops").items()) {
    plan.ops.push_back({step.at("role").choice<Role>(), step.at("op").choice<OpKind>(),
                        step.at("executor").choice<Executor>()});
  }
  for (const Field& field : root.at("layers").items()) {
    LayerPlan layer{field.at("role").choice<Mixer>(), {}};
    for (const Field& launch : field.at("launches").items())
      layer.launches.push_back(fusion_from(launch));
    plan.layers.push_back(std::move(layer));
  }
  for (const Field& tensor : root.at("tensors").items())
    plan.tensors.push_back(tensor_info_from(tensor));
  validate(plan, origin);

  // Whatever was not read above must be just what this build writes, so no key is ever ignored.
  if (const auto difference =
          first_difference(to_json(plan), without_defaults(json, plan.policy.drafter)))
    blame.reject(*difference);
  return plan;
}

}  // namespace plangate
