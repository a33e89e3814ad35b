// SPDX-License-Identifier: Apache-2.0
// Resizing, as ONNX defines it, which covers PyTorch's too.
#pragma once

#include <cstddef>
#include <string>

#include "engine/graph/import/builder.h"

namespace plangate::graph {

// The words are those of ONNX's Resize.
struct Resizing {
  std::string mode = "nearest";
  std::string coordinates = "half_pixel";
  std::string rounding = "round_prefer_floor";
  double cubic = -0.75;
  bool antialias = false;
  bool excludes_outside = false;
  double outside = 0;  // What a crop gives beyond the tensor.
};

struct ResizedAxis {
  std::size_t axis = 0;
  std::size_t extent = 0;
  double scale = 1;
  double start = 0;  // The crop, as shares of the axis.
  double end = 1;
};

[[nodiscard]] Ref resize(Builder& b, const Ref& x, const ResizedAxis& to, const Resizing& how);

}  // namespace plangate::graph
