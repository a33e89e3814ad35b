// SPDX-License-Identifier: Apache-2.0
// What `plan` and `inspect` show of a graph.
#pragma once

#include <string>

#include "engine/graph/graph.h"
#include "engine/import/source.h"

namespace plangate {

[[nodiscard]] std::string graph_summary(const graph::Model& model);
// Rows of `component`, `tensor`, `scale` and `zero_point`: the edges, and then the other values.
[[nodiscard]] Json::Array quant_parameters(const graph::Model& model);
[[nodiscard]] std::string quant_table(const graph::Model& model);
// The constants of a graph that is in no pack.
[[nodiscard]] TensorFiles graph_tensors(const graph::Model& model, const std::string& origin);

}  // namespace plangate
