// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "engine/base/progress.h"
#include "engine/target/worker/client.h"
#include "gates/runner/witness.h"

namespace plangate::gates {
namespace {

constexpr std::array kGates{
    Gate{"plan",
         "Derivation is repeatable and agrees with the config and the container; every op that "
         "runs has an executor.",
         plan_gate, Tested::kPack},
    Gate{"codec",
         "Checksums hold, two decoders agree, and each tensor equals its source or has the error "
         "that it states.",
         codec_gate, Tested::kPack},
    Gate{"refusals", "A real bad input provokes each refusal name.", refusals_gate,
         Tested::kPlangate},
    Gate{"kernels", "Each op of the target, and the host's math, equals the oracle byte for byte.",
         kernels_gate},
    Gate{"forward",
         "Every op, logit and state byte of whole prompts equals the oracle's, and so does greedy "
         "text.",
         forward_gate},
    Gate{"invariance",
         "The bits do not depend on threads, instruction set, chunking, fusion, residency, "
         "snapshots or earlier requests.",
         invariance_gate, Tested::kTarget, true, true},
    Gate{"launches",
         "Submissions, launches, rows and bytes, by role and executor, are those that the plan "
         "predicts.",
         launches_gate},
    Gate{"draft",
         "Tokens, logits and state with any drafter equal plain decoding's, and a draft head's "
         "logits equal the oracle's. It runs when the plan has a drafter.",
         draft_gate, Tested::kTarget, false, true},
    Gate{"kv",
         "An int8 KV cache is within a mean KL divergence of 1e-3 of an f16 one, on float weights. "
         "It runs when the plan has one.",
         kv_gate, Tested::kPack, false, true},
    Gate{"edges",
         "Every valid combination of a graph's `inference:` flags decodes to the same result, and "
         "table and formula to the same bits. It runs for a graph.",
         [](const Context& /*context*/, Result& result) {
           result.summary = "only a graph has edges";
         },
         Tested::kPlangate, false},
    Gate{
        "math",
        "The exact oracle is close to the float oracle on the source's weights: tightly in floats, "
        "and within its scheme's bounds as packed. It runs when asked for.",
        math_gate, Tested::kPack, false, true},
    Gate{"cost",
         "Each role's time, fitted as fixed + rows x per_row, and its counts are no worse than a "
         "baseline's. It runs when asked for.",
         cost_gate, Tested::kTarget, false},
};

void run_on_each_component(const Gate& gate, const Context& context, Result& result) {
  for (const Component component : {Component::kPrefill, Component::kDecode}) {
    const Pack pack = component_alone(context.subject.pack, component);
    const Subject& whole = context.subject;
    const Subject subject{pack, whole.open_target, whole.variants, whole.source};
    gate.run({subject, context.options, context.pool}, result);
    for (Failure& failure : result.failures)
      failure.place = fmt::format("{} alone, {}", name_of(component), failure.place);
    if (!result.failures.empty()) return;
    result.notes.push_back(fmt::format("{} alone: {}", name_of(component), result.summary));
  }
}

}  // namespace

std::span<const Gate> all_gates() { return kGates; }

std::vector<Gate> select_gates(const std::vector<std::string>& chosen) {
  std::vector<std::string_view> known;
  std::vector<Gate> selected;
  for (const Gate& gate : kGates) {
    known.push_back(gate.name);
    if (chosen.empty() ? gate.by_default : std::ranges::count(chosen, gate.name) != 0)
      selected.push_back(gate);
  }
  for (const std::string& name : chosen) {
    if (std::ranges::count(known, name) == 0)
      refuse(Reason::kGateUnknown, fmt::format("there is no gate \"{}\"", name),
             "use some of " + join(known));
  }
  return selected;
}

Result run_gate(const Gate& gate, const Context& context) {
  LaunchWitness witness;
  Subject watched = context.subject;
  watched.open_target = witness.watching(context.subject.open_target);
  const Context own{watched, context.options, context.pool};
  return run_timed(gate.name, [&](Result& result) {
    if (gate.by_component && own.plan().components_differ()) {
      run_on_each_component(gate, own, result);
    } else {
      gate.run(own, result);
    }
    witness.attest(result);
  });
}

Result run_timed(std::string_view name, const std::function<void(Result&)>& body) {
  const auto* const row = std::ranges::find(kGates, name, &Gate::name);
  Result result{.name = std::string(name),
                .tests = row == kGates.end() ? Tested::kPlangate : row->tests};
  const Stopwatch clock;
  try {
    body(result);
  } catch (const Refusal& refusal) {
    if (is_own_shortage(refusal)) throw;
    result.fail(fmt::format("after {} cases", result.cases()), refusal);
  }
  if (result.outcome() == Outcome::kSkipped && result.summary.empty())
    result.summary = "it had no case to run";
  if (result.outcome() == Outcome::kFail) result.summary = result.failures.front().place;
  if (result.outcome() == Outcome::kInconclusive) result.summary = result.undecided;
  result.seconds = clock.seconds();
  return result;
}

}  // namespace plangate::gates
