// SPDX-License-Identifier: Apache-2.0
// A plan is valid if it differs from the derived one only where a user has a choice: the policy,
// layer_block, how matrices are fused and expanded, and who runs the optional ops.
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "engine/plan/plan.h"
#include "engine/plan/tensor_table.h"

namespace plangate {
namespace {

constexpr const char* kRemedy =
    "mend the plan, or write a fresh one with `plangate plan MODEL --derive --json`";

bool quantise_alike(const Plan& plan, std::string_view a, std::string_view b) {
  return a == b || std::ranges::all_of(all_of_enum<Component>(), [&](Component component) {
           return plan.tensor(a, component).input == plan.tensor(b, component).input;
         });
}

Plan derived_from(const Plan& plan, const JsonOrigin& blame) {
  try {
    const Plan derived = derive_plan(plan.model, plan.tensors, plan.policy);
    return plan.version == 1 ? in_single_steps(derived) : derived;
  } catch (const Refusal& refusal) {
    blame.reject("its tensors do not fit its model: " + refusal.detail());
  }
}

void check_layer(const Plan& plan, std::size_t index, const LayerPlan& derived,
                 const JsonOrigin& blame) {
  const LayerPlan& given = plan.layers[index];
  blame.require(given.role == derived.role,
                fmt::format("layer {} is {} in the model", index, name_of(derived.role)));
  std::set<std::tuple<std::string_view, Role, OpKind>> waiting;
  for (const Fusion& launch : derived.launches) {
    for (const std::string& name : launch.tensors) waiting.emplace(name, launch.role, launch.op);
  }
  for (const Fusion& launch : given.launches) {
    blame.require_count(fmt::format("the number of matrices in a launch of layer {}", index),
                        launch.tensors.size(), kMaxFusedMatrices);
    for (const std::string& name : launch.tensors) {
      blame.require(waiting.erase({name, launch.role, launch.op}) == 1,
                    fmt::format("layer {} cannot launch {} as {} in {}, or does so twice", index,
                                name, name_of(launch.op), name_of(launch.role)));
      blame.require(read_one_input(plan.model, launch.tensors.front(), name) &&
                        quantise_alike(plan, launch.tensors.front(), name),
                    fmt::format("{} and {} read different inputs, so cannot share a launch",
                                launch.tensors.front(), name));
    }
  }
  if (!waiting.empty())
    blame.reject(fmt::format("no launch of layer {} has {}", index, std::get<0>(*waiting.begin())));
}

void check_steps(const Plan& given, const Plan& derived, const JsonOrigin& blame) {
  for (const Step& needed : derived.ops) {
    const std::string what = fmt::format("{} in {}", name_of(needed.op), name_of(needed.role));
    const Step* step = given.find_step(needed.role, needed.op);
    if (step == nullptr) blame.reject("ops names no executor for " + what);
    blame.require(needed.executor == Executor::kTargetOrHost || step->executor == needed.executor ||
                      (given.version > 1 && step->executor == Executor::kTargetOrHost),
                  fmt::format("{} can only run on the {}{}", what, name_of(needed.executor),
                              given.version == 1 ? ", in version 1" : ""));
  }
  blame.require(given.ops.size() == derived.ops.size(),
                "ops has a row that is repeated, or that this model never runs");
}

}  // namespace

void validate(const Plan& plan, std::string_view origin) {
  const JsonOrigin blame{std::string(origin), Reason::kPlanInvalid, kRemedy};
  blame.require_count("decode's max_rows", plan.policy.decode_rows, kMaxDecodeRows);
  blame.require_count("prefill's max_rows", plan.policy.prefill_rows, kMaxPrefillRows);
  blame.require_count("layer_block", plan.layer_block, plan.model.layers.size());
  const Plan derived = derived_from(plan, blame);
  blame.require(plan.tensors == derived.tensors, "its tensors are repeated or out of order");
  blame.require(
      plan.layers.size() == derived.layers.size(),
      fmt::format("it has {} layers, and its model {}", plan.layers.size(), derived.layers.size()));
  for (std::size_t i = 0; i < plan.layers.size(); ++i)
    check_layer(plan, i, derived.layers[i], blame);
  Fusion head = plan.head;
  head.expansion = derived.head.expansion;
  blame.require(head == derived.head,
                fmt::format("lm_head must be {}", derived.head.tensors.front()));
  check_steps(plan, derived, blame);
  check_drafter(plan);
}

void check_drafter(const Plan& plan) {
  const Drafting& drafter = plan.policy.drafter;
  if (plan.uses_draft_head() && !plan.model.draft_head)
    refuse(Reason::kTensorMissing, "the drafter is mtp, and this model has no MTP head",
           "give a file that has one with --mtp FILE, or use --draft ngram");
  if (drafter.head != DraftSource::kNone && drafter.verify_rows > plan.policy.decode_rows)
    refuse(Reason::kPlanInvalid,
           fmt::format("verification takes {} rows, and a decode pass has {}", drafter.verify_rows,
                       plan.policy.decode_rows),
           fmt::format("give --verify-rows {}", plan.policy.decode_rows));
}

void check_plan_matches(const Plan& plan, const ModelConfig& config,
                        std::span<const TensorInfo> index, std::string_view origin) {
  if (plan.model != config) {
    refuse(Reason::kPlanMismatch,
           fmt::format(
               "{} is for another config: its model's {}", origin,
               first_difference(to_json(config), to_json(plan.model)).value_or("settings differ")),
           kRemedy);
  }
  const Plan derived = derive_plan(config, index);
  const auto stored_form = [](const TensorInfo& info) {
    return fmt::format("{} as {} in {} order{}", info.name, describe(info.format),
                       name_of(info.format.order),
                       info.input.is_default() ? "" : " on " + describe(info.input));
  };
  const auto [planned, stored] = std::ranges::mismatch(plan.tensors, derived.tensors);
  if (planned == plan.tensors.end() && stored == derived.tensors.end()) return;
  refuse(Reason::kPlanMismatch,
         fmt::format("{} has {}; the container has {}", origin,
                     planned == plan.tensors.end() ? "no more tensors" : stored_form(*planned),
                     stored == derived.tensors.end() ? "no more tensors" : stored_form(*stored)),
         kRemedy);
}

}  // namespace plangate
