// SPDX-License-Identifier: Apache-2.0
// Faults of inference back ends, most from public bug reports, each planted so that the gates must
// find it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "gates/mutants/tamperer.h"
#include "gates/runner/gate.h"

namespace plangate::gates {

struct Mutant {
  std::string_view id;
  std::string_view variant;  // "a" or "b" where a fault has two forms.
  std::string_view fault;
  // One of these plants it.
  std::function<std::unique_ptr<Target>(std::unique_ptr<Target>)> wrap;
  std::function<void(HostKernels&)> spoil_host_math;
  std::function<void(Plan&)> spoil_plan;
  std::string_view fixture = "tiny";  // A model that has the feature.
  // Or this does, in a model that has a draft head.
  std::function<std::unique_ptr<DraftHead>(DraftHead&, const Pack&)> wrap_draft_head;
  // Or this, in a step of several sequences.
  std::function<void(std::span<Feed>, const Plan&)> spoil_step;
  std::string_view gate;     // If set, that gate must catch it, whatever the others would.
  std::optional<OpKind> at;  // If set, the failure must name an instruction of that op.
  bool in_programs = false;  // Otherwise the target runs single steps.
};

template <class Wrapper, auto... Arguments>
std::unique_ptr<Target> wrap_in(std::unique_ptr<Target> target) {
  return std::make_unique<Wrapper>(std::move(target), Arguments...);
}

[[nodiscard]] std::vector<Mutant> batch_mutants();
[[nodiscard]] std::vector<Mutant> call_mutants();
[[nodiscard]] std::vector<Mutant> draft_mutants();
[[nodiscard]] std::vector<Mutant> product_mutants();
[[nodiscard]] std::vector<Mutant> program_mutants();
// Their wrapper, with no fault in it.
[[nodiscard]] Mutant program_control();
[[nodiscard]] std::vector<Mutant> rotation_mutants();
[[nodiscard]] std::vector<Mutant> state_mutants();

}  // namespace plangate::gates
