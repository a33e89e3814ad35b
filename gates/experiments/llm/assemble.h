// SPDX-License-Identifier: Apache-2.0
// Turns candidates into packs, and runs them.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "engine/runtime/engine.h"
#include "gates/experiments/llm/candidate.h"
#include "gates/experiments/llm/tuning_job.h"

namespace plangate::experiments {

// The engine on the CPU, whose bits are every target's.
class CpuModel {
 public:
  CpuModel(Pack pack, ThreadPool& pool, std::size_t context);

  // Of one whole sequence, from row `first` on.
  [[nodiscard]] std::vector<float> logits(std::span<const Token> tokens, std::size_t first = 0);

  const Pack pack;
  const std::unique_ptr<Target> target;
  Engine engine;
};

// What each layer's roles were given: as it is, and rotated.
using Ranges = std::map<std::tuple<int, Role, bool>, Range>;
using SchemeOf = std::function<Scheme(const TensorSpec&)>;

// Without loss: floats stay floats, and a quantised source keeps its codes.
[[nodiscard]] std::vector<PackEntry> unquantised_entries(const Source& source);
// A matrix keeps the candidate's codes if they are of its scheme's kind, and is otherwise rounded
// to nearest. `ranges` is read only for static schemes.
[[nodiscard]] std::vector<PackEntry> quantised_entries(const Candidate& candidate,
                                                       const SchemeOf& scheme_of,
                                                       const Ranges& ranges);
// `prefill` is empty where it is the same as `decode`. Equal tensors are stored once.
void assemble(const Source& source, std::vector<PackEntry> decode,
              std::span<const PackEntry> prefill, const Path& folder, ThreadPool& pool);

// Runs the candidate with that scheme's weights, and dynamic activations. Nothing for a dynamic
// scheme. `scratch` names a folder that is used for a while.
[[nodiscard]] Ranges calibrate(const Candidate& candidate, Scheme scheme,
                               const Sequences& sequences, const Path& scratch, ThreadPool& pool);

}  // namespace plangate::experiments
