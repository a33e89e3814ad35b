// SPDX-License-Identifier: Apache-2.0
// NumPy's .npy files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/files.h"

namespace plangate {

struct Npy {
  std::string type;  // As NumPy names it, such as "float32".
  std::vector<std::size_t> shape;
  std::vector<std::uint8_t> bytes;  // Little-endian, with the last axis fastest.
};

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Takes either byte order, and Fortran's order of axes.
[[nodiscard]] Npy parse_npy(Bytes file, const std::string& origin);
[[nodiscard]] Npy read_npy(const Path& path);
void write_npy(const Path& path, const Npy& array);

}  // namespace plangate
