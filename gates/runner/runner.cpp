// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/runner.h"

#include <fmt/core.h>
#include <malloc.h>

#include "engine/base/progress.h"
#include "engine/target/worker/client.h"
#include "gates/runner/witness.h"

namespace plangate::gates {
namespace {

void run_on_each_component(const Gate& gate, const Context& context, Result& result) {
  Json of_prefill;
  for (const Component component : {Component::kPrefill, Component::kDecode}) {
    const Pack pack = component_alone(context.subject.pack, component);
    const Subject& whole = context.subject;
    const Subject subject{.pack = pack,
                          .open_target = whole.open_target,
                          .variants = whole.variants,
                          .source = whole.source,
                          .alone = component};
    gate.run({subject, context.options, context.pool}, result);
    for (Failure& failure : result.failures)
      failure.place = fmt::format("{} alone, {}", name_of(component), failure.place);
    if (!result.failures.empty()) return;
    result.notes.push_back(fmt::format("{} alone: {}", name_of(component), result.summary));
    if (component == Component::kPrefill) of_prefill = result.figures;
  }
  if (!of_prefill.members().empty()) result.figures["prefill"] = of_prefill;
}

}  // namespace

Result run_witnessed(const Gate& gate, TargetOpener& open,
                     const std::function<void(Result&)>& body) {
  Result result{.name = std::string(gate.name), .tests = gate.tests};
  LaunchWitness witness;
  open = witness.watching(open);
  const Stopwatch clock;
  try {
    body(result);
    witness.attest(result);
  } catch (const Refusal& refusal) {
    if (is_own_shortage(refusal)) throw;
    result.fail(fmt::format("after {} cases", result.cases()), refusal);
  }
  if (result.outcome() == Outcome::kSkipped && result.summary.empty())
    result.summary = "it had no case to run";
  if (result.outcome() == Outcome::kFail) result.summary = result.failures.front().place;
  if (result.outcome() == Outcome::kInconclusive) result.summary = result.undecided;
#if defined(__GLIBC__)
  // What one gate's threads freed would otherwise add to the next gate's peak.
  malloc_trim(0);
#endif
  result.seconds = clock.seconds();
  return result;
}

Result run_gate(const Gate& gate, const Context& context) {
  Subject watched = context.subject;
  const Context own{watched, context.options, context.pool};
  return run_witnessed(gate, watched.open_target, [&](Result& result) {
    if (gate.run == nullptr) {
      result.summary = "it is only for graphs";
    } else if (gate.by_component && own.plan().components_differ()) {
      run_on_each_component(gate, own, result);
    } else {
      gate.run(own, result);
    }
  });
}

}  // namespace plangate::gates
