// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gates/runner/gate.h"

namespace plangate::gates {
namespace {

void check_derivation(const Context& context, Result& result) {
  const Pack& pack = context.subject.pack;
  const auto same = [&](const std::string& what, const Json& expected, const Json& actual) {
    result.count("derivation");
    if (const auto difference = first_difference(expected, actual)) result.fail(what, *difference);
  };
  const ModelConfig config = read_pack_config(pack.folder);
  std::vector<TensorInfo> index = pack.container->index();
  const auto derive = [&] {
    const Plan plan = derive_plan(config, index, pack.plan.policy);
    return to_json(pack.plan.version == 1 ? in_single_steps(plan) : plan);
  };
  const Json derived = derive();
  std::reverse(index.begin(), index.end());
  same("a second derivation, from the index reversed", derived, derive());
  const Json json = to_json(pack.plan);
  same("the plan, written and read back", json,
       to_json(plan_from(Json::parse(json.dump(), "the plan"), "the plan")));
  same("the plan's model, against the config", to_json(config), *json.find("model"));
  same("the plan's tensors, against the container", *derived.find("tensors"),
       *json.find("tensors"));
  if (context.subject.source)
    same("the pack's config, against its source", to_json(context.subject.source->open().config),
         to_json(config));
  if (const auto difference = first_difference(derived, json))
    result.notes.push_back("this is not the derived plan: " + *difference);
}

// A pass must run just the program's ops. The plan's table must name an executor for each that a
// target could run, and list nothing that the program lacks.
void check_table(const Context& context, Result& result) {
  using Place = std::pair<Role, OpKind>;
  const auto fail = [&](const Place& place, const char* message) {
    result.fail(fmt::format("{} in {}", name_of(place.second), name_of(place.first)), message);
  };
  Session session(context, 1);
  std::set<Place> ran;
  session.engine.observe([&](const OpTrace& op) { ran.emplace(op.role, op.op); });
  session.engine.feed(std::array{Token{0}}, Want::kLastLogits, Phase::kGeneration);

  // The trace shows what a rescale gives as its product's, and the host's search as the head's.
  std::map<Place, Executor> lowered;
  for (const Instruction& each : session.engine.model.program().of(Routine::kLayers)) {
    for (const Tap& tap : each.taps) {
      Executor& executor =
          lowered.try_emplace({each.role, tap.op}, Executor::kTarget).first->second;
      if (tap.op == each.op && each.is_on_host()) executor = Executor::kHost;
    }
  }
  Json::Array routes;
  std::vector<std::string_view> fallbacks;
  const bool has_programs = session.target->has_programs() && context.plan().version > 1;
  for (const Step& step : context.plan().ops) {
    result.count("roles, ops and executors");
    const Executor executor =
        lowered.contains({step.role, step.op}) ? lowered.at({step.role, step.op}) : step.executor;
    routes.push_back(Json::object({{"role", step.role}, {"op", step.op}, {"executor", executor}}));
    if ((is_optional(step.op) ||
         (has_programs && std::ranges::count(fallbacks, name_of(step.op)) == 0)) &&
        executor == Executor::kHost)
      fallbacks.push_back(name_of(step.op));
    if (!ran.contains({step.role, step.op}))
      fail({step.role, step.op}, "the plan lists it, and it never ran");
  }
  for (const Place& place : ran) {
    if (lowered.erase(place) == 0 ||
        (facts_of(place.second).is_launch &&
         context.plan().find_step(place.first, place.second) == nullptr))
      fail(place, "it ran, and the plan names no executor for it");
  }
  for (const auto& [place, executor] : lowered) {
    if (context.plan().find_step(place.first, place.second) == nullptr)
      fail(place, "the program has it, and it never ran");
  }
  result.figures["routes"] = routes;
  result.summary =
      fmt::format("{} ops routed; {}", routes.size(),
                  fallbacks.empty() ? "no host fallback" : "on the host: " + join(fallbacks));
}

}  // namespace

void plan_gate(const Context& context, Result& result) {
  check_derivation(context, result);
  if (context.plan().components_differ())
    result.notes.emplace_back(
        "prefill has tensors of its own, so prefill and decode do not give the same bits");
  check_table(context, result);
}

}  // namespace plangate::gates
