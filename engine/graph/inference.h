// SPDX-License-Identifier: Apache-2.0
// The `inference:` block: who does what at the body's edges. docs/graphs.md has each key.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/yaml_reader.h"

namespace plangate::graph {

struct Inference {
  bool dequantize = true;  // And depad.
  bool transpose = true;
  bool postamble = true;
  bool preamble = true;
  bool use_table = true;
  Path preamble_graph;
  Path postamble_graph;
  std::size_t postamble_threads = 4;
  std::size_t postamble_ops_at_once = 4;  // At most.
  // Overrides of the embedded scales. The input's is a reciprocal.
  std::optional<double> input_factor;
  std::vector<double> output_scales;
  std::vector<std::string> warnings;

  [[nodiscard]] Json to_json() const;
};

// The keys that one block sets, checked. Paths are taken from `folder`.
[[nodiscard]] Json read_inference_block(const Setting& block, const Path& folder);
// The graphs of the user's that a block names, with their keys. The preamble is first.
[[nodiscard]] std::vector<std::pair<std::string, Path>> extra_graphs(const Json& block);
// `blocks` are the most general first: a pack's, a template's, a task's.
[[nodiscard]] Inference resolve_inference(std::span<const Json> blocks);
// A task's file, over its `template`, over the pack's block. An empty path is no file.
[[nodiscard]] Inference read_inference(const Path& file, Json packed, const Path& pack);

}  // namespace plangate::graph
