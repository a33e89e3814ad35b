// SPDX-License-Identifier: Apache-2.0
// pb16i side files: a ternary GGUF tensor as an image for 32 NPU cores, beside its row exponents.
#pragma once

#include <string_view>

#include "engine/import/source.h"

namespace plangate {

inline constexpr std::string_view kPb16iExtension = ".pb16i";

// One image, with its .ref file beside it.
[[nodiscard]] TensorFiles read_pb16i(const Path& image);

// Replaces each tensor that has an image in the folder. Refuses a folder with no image, and an
// image of a layer that matches no tensor.
void use_pb16i_side_files(const Path& folder, TensorFiles& gguf);

}  // namespace plangate
