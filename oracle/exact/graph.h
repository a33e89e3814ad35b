// SPDX-License-Identifier: Apache-2.0
// A graph's ops in plain loops: the definition of what every target must give.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/base/thread_pool.h"
#include "engine/graph/graph.h"
#include "oracle/exact/math.h"

namespace plangate::oracle {

// `in` has the node's inputs; a matrix's is empty, and is read from the component.
[[nodiscard]] Vector graph_op(const graph::Component& component, const graph::Node& node,
                              std::span<const Floats> in, ThreadPool& pool);
// The values after they have been through the edge's buffer.
[[nodiscard]] Vector through_edge(const graph::Component& component, const graph::Port& edge,
                                  Floats x);

// The component's outputs, in the source graph's layout. `observe` sees each node's result.
[[nodiscard]] std::vector<Vector> run_graph(
    const graph::Component& component, std::span<const Vector> inputs, ThreadPool& pool,
    const std::function<void(const graph::Node&, Floats)>& observe = {});

}  // namespace plangate::oracle
