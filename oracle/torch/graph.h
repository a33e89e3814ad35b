// SPDX-License-Identifier: Apache-2.0
// A graph in float64 on libtorch. It shares the importers with the engine, and none of its
// arithmetic. Edges are not rounded, and a quantised matrix counts as the floats that it stands
// for.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/graph/graph.h"

namespace plangate::oracle {

[[nodiscard]] std::vector<std::vector<float>> run_graph_in_torch(
    const graph::Component& component, std::span<const std::vector<float>> inputs,
    std::size_t threads);

}  // namespace plangate::oracle
