// SPDX-License-Identifier: Apache-2.0
// A component as an ONNX model in QDQ form, with its pack's own codes, scales and zero points.
// docs/deploying.md describes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/graph/graph.h"

namespace plangate::graph {

// The codes that a value is rounded to.
struct Grid {
  bool operator==(const Grid&) const = default;

  Quant quant;
  bool wide = false;  // 16 bits.
};

// Where one of the component's values is in the export.
struct Wire {
  std::string tensor;  // Codes if it has a grid, and otherwise float32.
  std::optional<Grid> grid;
  bool nchw = false;  // The tensor is the NCHW form of the value.
};

struct OnnxExport {
  std::string bytes;
  std::vector<Wire> wires;           // By value. A constant's is empty.
  std::vector<std::string> outputs;  // The graph's, by port.
};

[[nodiscard]] OnnxExport export_onnx(const Component& component);

}  // namespace plangate::graph
