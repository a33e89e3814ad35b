// SPDX-License-Identifier: Apache-2.0
// A graph's pack: model.q4nx and plan.json, for all its components.
#pragma once

#include <functional>
#include <memory>

#include "engine/graph/graph.h"

namespace plangate::graph {

struct Storage {
  Kind kind = Kind::kF32;  // f32, i4 or i8
  InputFormat input;
  bool for_xnnpack = false;  // i8 has one scale in a row, and i4 has no negative scale.
};
using StorageOf = std::function<Storage(const Component& component, const Node& matrix_op)>;

[[nodiscard]] bool is_graph_pack(const Path& folder);
// Into an empty folder. Equal tensors are stored once. With no `storage_of`, all are floats.
void write_graph_pack(const Model& model, const StorageOf& storage_of, const Path& folder,
                      ThreadPool& pool);
// Reads no matrix, so a caller that will run it verifies the container.
[[nodiscard]] Model load_graph_pack(const Path& folder,
                                    std::shared_ptr<const Container>* container = nullptr);

}  // namespace plangate::graph
