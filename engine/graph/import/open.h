// SPDX-License-Identifier: Apache-2.0
// Opens an exported graph, or a graph's pack, by what it holds.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"

namespace plangate::graph {

// Lists the components that are in a folder, with any preprocessing and labels.
inline constexpr std::string_view kGraphsFile = "graphs.json";

// Whether open_graph is the reader for it, be it whole or damaged.
[[nodiscard]] bool is_graph(const Path& path);

// What fixes the axes that an ONNX file leaves open.
struct Sizes {
  std::map<std::string, std::size_t> axes;  // By the axis's name, or as INPUT:AXIS.
  // The tensors that will be given, by name. One for an input with an initialiser replaces that.
  std::map<std::string, Shape> given;
};
// The names that an input's tensor may have, best first.
[[nodiscard]] std::vector<std::string> names_for_input(const std::string& component,
                                                       const std::string& input, bool is_first);
// Those with which a source opens as it did when it gave this model.
[[nodiscard]] Sizes sizes_of(const Model& model);

// A .pt2 or ONNX file, a folder with graphs.json, or a pack, whose checksums are verified. Refuses
// an axis that the graph does not have.
[[nodiscard]] Model open_graph(const Path& path, const Sizes& sizes = {});

[[nodiscard]] Component read_pt2(Bytes archive, const std::string& origin, const std::string& name);
// External data is looked for beside `path`. The names of its open axes are added to `open_axes`.
[[nodiscard]] Component read_onnx(Bytes file, const Path& path, const std::string& name,
                                  const Sizes& sizes, std::set<std::string>& open_axes);
[[nodiscard]] std::vector<std::string> pt2_operators();
[[nodiscard]] std::vector<std::string> onnx_operators();

// What an importer cannot take, gathered so that one refusal names it all.
struct Obstacles {
  void refuse_if_any(std::string_view origin) const;

  std::set<std::string> operators;
  std::set<std::string> dynamic_shapes;
  std::set<std::string> axes;  // Those that --shape can fix.
};

// Little-endian elements of a safetensors type. Refuses a type that is not read.
[[nodiscard]] std::size_t element_size(std::string_view type, std::string_view origin);
[[nodiscard]] std::vector<float> to_floats(std::string_view type, Bytes bytes,
                                           std::string_view origin);

}  // namespace plangate::graph
