// SPDX-License-Identifier: Apache-2.0
// Inputs for a component, from a file or made up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/graph/import/open.h"
#include "engine/graph/session/session.h"
#include "engine/graph/session/tensor_file.h"

namespace plangate::graph {

using InputList = std::vector<std::pair<std::string, Shape>>;
[[nodiscard]] InputList inputs_of(const Component& component);

// The tensor for input i is called COMPONENT.NAME or NAME; the first may also be `input`.
[[nodiscard]] const SafeTensor& tensor_for(const TensorFile& file, const std::string& component,
                                           const InputList& inputs, std::size_t i);
// Refuses integers that float32 cannot hold.
[[nodiscard]] std::vector<float> input_values(std::string_view type, Bytes bytes,
                                              const std::string& origin);
// The shapes in a file of tensors, by name. An image has none.
[[nodiscard]] std::map<std::string, Shape> shapes_in(const Path& file);
// One sample, from a file of tensors or an image.
[[nodiscard]] Tensors read_inputs(const Path& file, const Model& model,
                                  const std::string& component, const InputList& inputs);

// Seeded: standard normal floats, and integers that are 0 or 1.
[[nodiscard]] Tensors random_inputs(const Component& component, std::uint64_t seed);

}  // namespace plangate::graph
