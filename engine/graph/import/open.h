// SPDX-License-Identifier: Apache-2.0
// Opens an exported graph, or a graph's pack, by what it holds.
#pragma once

#include <cstddef>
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
// A .pt2 or ONNX file, a folder with graphs.json, or a pack, whose checksums are verified.
[[nodiscard]] Model open_graph(const Path& path);

[[nodiscard]] Component read_pt2(Bytes archive, const std::string& origin, const std::string& name);
// External data is looked for beside `path`.
[[nodiscard]] Component read_onnx(Bytes file, const Path& path, const std::string& name);
[[nodiscard]] std::vector<std::string> pt2_operators();
[[nodiscard]] std::vector<std::string> onnx_operators();

// What an importer cannot take, gathered so that one refusal names it all.
struct Obstacles {
  void refuse_if_any(std::string_view origin) const;

  std::set<std::string> operators;
  std::set<std::string> dynamic_shapes;
};

// Little-endian elements of a safetensors type. Refuses a type that is not read.
[[nodiscard]] std::size_t element_size(std::string_view type, std::string_view origin);
[[nodiscard]] std::vector<float> to_floats(std::string_view type, Bytes bytes,
                                           std::string_view origin);

}  // namespace plangate::graph
