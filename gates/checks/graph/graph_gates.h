// SPDX-License-Identifier: Apache-2.0
// The gates, for a graph. Inputs are seeded noise.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/session/samples.h"
#include "gates/runner/runner.h"

namespace plangate::gates {

struct GraphContext {
  const graph::Model& model;
  Path path;
  std::optional<Path> source;  // What a pack was made from.
  TargetOpener open_target;
  std::vector<TargetOpener> variants;
  const Options& options;
  ThreadPool& pool;
  // Stands in for a fault in the edges, by changing what a caller is handed.
  std::function<void(graph::Delivered&)> spoil_delivery;

  // On a fresh, guarded target.
  [[nodiscard]] std::unique_ptr<Target> target() const;
};

// As run_gate does for a language model.
[[nodiscard]] Result run_graph_gate(const Gate& gate, GraphContext context);

// Fails `place` unless the bits are equal.
bool expect_equal(const std::string& place, const graph::Shape& shape, graph::Floats expected,
                  graph::Floats actual, Result& result);

// A decoder of the kind that a user writes: float32 in the source's layout, from any delivered
// form.
[[nodiscard]] std::vector<float> decode(const graph::Delivered& tensor);

}  // namespace plangate::gates
