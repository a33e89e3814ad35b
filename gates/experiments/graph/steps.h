// SPDX-License-Identifier: Apache-2.0
// The parts of a graph's workload that are files of their own.
#pragma once

#include <memory>
#include <vector>

#include "gates/experiments/graph/dataset.h"
#include "gates/experiments/workload.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {

// A component on the CPU, whose bits are every target's. Both must outlive it.
class CpuGraph {
 public:
  CpuGraph(const graph::Component& component, ThreadPool& pool);

  [[nodiscard]] graph::Tensors run(const graph::Tensors& inputs);

  const graph::Component& component;
  const std::unique_ptr<Target> target;
  graph::Session session;
};

void compare_outputs(const graph::Component& component, const graph::Tensors& reference,
                     const graph::Tensors& outputs, Comparison& into, ThreadPool& pool);

// Calibrates each of a float model's components, widens layers where GREEDY is asked for, and
// writes the pack. Gives those components' facts.
Json quantize_graphs(const Setup& setup, const graph::Model& floats, const Dataset& data,
                     const Path& pack);
[[nodiscard]] Mix mix_graph(const Setup& setup, const graph::Model& floats,
                            const graph::Component& component, const Mixing& mixing,
                            const Dataset& data);

[[nodiscard]] std::vector<Score> score_graphs(const Setup& setup, const Dataset& data, Json& facts);
[[nodiscard]] Json::Array profile_graphs(const graph::Model& model, const Dataset& data,
                                         ThreadPool& pool);

}  // namespace plangate::experiments
