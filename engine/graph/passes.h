// SPDX-License-Identifier: Apache-2.0
// Rewrites of a component. Each of the optimising ones gives the number of places that it changed.
#pragma once

#include <cstddef>

#include "engine/graph/host_ops.h"

namespace plangate::graph {

// Drops what no output needs, and numbers the values again.
void drop_unused(Component& component);
// Marks the preamble and the postamble, and lists the edges between them and the body.
void find_edges(Component& component);

std::size_t fold_constants(Component& component, const HostOps& host);
// A batch norm, or any other constant scale or shift of a matrix op's output channels.
std::size_t fold_batch_norms(Component& component, const HostOps& host);
std::size_t fuse_residuals(Component& component, const HostOps& host);
std::size_t fuse_activations(Component& component, const HostOps& host);

}  // namespace plangate::graph
