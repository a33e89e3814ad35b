// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <vector>

#include "engine/graph/graph.h"

namespace plangate::graph {

// By its first bytes: a PNG or a JPEG.
[[nodiscard]] bool is_image(Bytes file);
// For an input of `shape`, which is [1][channels][height][width]. Refuses a model that has no
// preprocessing, or any other input.
[[nodiscard]] std::vector<float> image_input(const Path& file, const Model& model,
                                             const Shape& shape);

}  // namespace plangate::graph
