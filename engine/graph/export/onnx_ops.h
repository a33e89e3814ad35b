// SPDX-License-Identifier: Apache-2.0
// The host's ops, as ONNX operators on float32.
#pragma once

#include <string>
#include <vector>

#include "engine/graph/export/onnx_writer.h"

namespace plangate::graph {

// `in` names the node's inputs, which are NCHW for a pool. Requires a node that is no matrix op.
std::string write_host_op(OnnxWriter& w, const Component& component, const Node& node,
                          const std::vector<std::string>& in);
std::string write_unary(OnnxWriter& w, Fn fn, const std::string& x);
[[nodiscard]] OnnxWriter::Attributes window_attributes(const Window& window);
// Empty unless the view only reorders its input's axes.
[[nodiscard]] Ints permutation_of(const Component& component, const Node& view);

}  // namespace plangate::graph
