// SPDX-License-Identifier: Apache-2.0
// One row for each gate. CMake reads `name` and `by_default` from this file's text, for
// plangate_add_gates.
#include "gates/checks/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace plangate::gates {

Check plan_gate, codec_gate, refusals_gate, kernels_gate, forward_gate, invariance_gate,
    launches_gate, batch_gate, draft_gate, kv_gate, math_gate, cost_gate;
GraphCheck graph_plan_gate, graph_codec_gate, graph_forward_gate, graph_invariance_gate,
    graph_launches_gate, deploy_gate, edges_gate, graph_math_gate;

// clang-format off
constexpr std::array kGates{
    Gate{.name = "plan",
         .proves = "Derivation is repeatable and agrees with the config and the container; every "
                   "op that runs has an executor.",
         .run = plan_gate, .run_on_graph = graph_plan_gate, .tests = Tested::kPack,
         .by_default = true},
    Gate{.name = "codec",
         .proves = "Checksums hold, two decoders agree, and each tensor equals its source or has "
                   "the error that it states.",
         .run = codec_gate, .run_on_graph = graph_codec_gate, .tests = Tested::kPack,
         .by_default = true},
    Gate{.name = "refusals",
         .proves = "A real bad input provokes each refusal name.",
         .run = refusals_gate, .on_fixture = true, .tests = Tested::kPlangate, .by_default = true},
    Gate{.name = "kernels",
         .proves = "Each op of the target, and the host's math, equals the oracle byte for byte.",
         .run = kernels_gate, .on_fixture = true, .compares_bits = true, .by_default = true},
    Gate{.name = "forward",
         .proves = "Every op, logit and state byte of whole prompts equals the oracle's, and so "
                   "does greedy text.",
         .run = forward_gate, .run_on_graph = graph_forward_gate, .compares_bits = true,
         .by_default = true},
    Gate{.name = "invariance",
         .proves = "The bits do not depend on threads, instruction set, chunking, fusion, "
                   "residency, snapshots or earlier requests.",
         .run = invariance_gate, .run_on_graph = graph_invariance_gate, .compares_bits = true,
         .by_component = true, .by_default = true},
    Gate{.name = "launches",
         .proves = "Submissions, launches, rows and bytes, by role and executor, are those that "
                   "the plan predicts.",
         .run = launches_gate, .run_on_graph = graph_launches_gate, .by_default = true},
    Gate{.name = "batch",
         .proves = "Among other sequences that arrive, draft, are restored and leave, each has the "
                   "logits and state that it has alone; so has each request in the server's scheduler, with its prefix reused. It runs when asked for.",
         .run = batch_gate, .compares_bits = true},
    Gate{.name = "draft",
         .proves = "Tokens, logits and state with any drafter equal plain decoding's, and a draft "
                   "head's logits equal the oracle's. It runs when the plan has a drafter.",
         .run = draft_gate, .compares_bits = true, .by_component = true,
         .planned = [](const Policy& policy) { return policy.drafter.head != DraftSource::kNone; },
         .reads_flags = {"--draft-baseline"}},
    Gate{.name = "kv",
         .proves = "An int8 KV cache is within a mean KL divergence of 1e-3 of an f16 one, on "
                   "float weights. It runs when the plan has one.",
         .run = kv_gate, .tests = Tested::kPack, .by_component = true,
         .planned = [](const Policy& policy) { return policy.kv == KvType::kInt8; },
         .reads_flags = {"--text"}},
    Gate{.name = "edges",
         .proves = "Every valid combination of a graph's `inference:` flags decodes to the same "
                   "result, and table and formula to the same bits. It runs for a graph.",
         .run_on_graph = edges_gate, .tests = Tested::kPlangate, .for_every_graph = true},
    Gate{.name = "deploy",
         .proves = "On a vendor's runtime, each layer of a graph's export is within one code of the "
                   "oracle's, and the whole is within an SNR. It runs when --runtime is given.",
         .run_on_graph = deploy_gate, .tests = Tested::kPack,
         .implied = [](const Options& o) { return !o.runtime.empty(); }},
    Gate{.name = "math",
         .proves = "The exact oracle is close to the float oracle on the source's weights: tightly "
                   "in floats, and within its scheme's bounds as packed. It runs when asked for.",
         .run = math_gate, .run_on_graph = graph_math_gate, .tests = Tested::kPack,
         .by_component = true, .reads_flags = {"--math-bounds", "--text"}},
    Gate{.name = "cost",
         .proves = "Each role's time, fitted as fixed + rows x per_row, and its counts are no "
                   "worse than a baseline's. It runs when asked for.",
         .run = cost_gate,
         .implied = [](const Options& o) { return !o.baseline.empty() || !o.save_baseline.empty(); },
         .reads_flags = {"--rounds"}},
};
// clang-format on

std::span<const Gate> all_gates() { return kGates; }

std::vector<Gate> select_gates(const std::vector<std::string>& chosen) {
  const auto known = collect(kGates, &Gate::name);
  std::vector<Gate> selected;
  for (const Gate& gate : kGates) {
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

}  // namespace plangate::gates
