// SPDX-License-Identifier: Apache-2.0
// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/files.h"
#include "gates/audit/question.h"

namespace plangate::gates::audit {

struct Npy {
  std::string type;  // As NumPy names it, such as "float32".
  Shape shape;
  Buffer bytes;  // Little-endian, with the last axis fastest.
};

// Takes either byte order, and Fortran's order of axes.
[[nodiscard]] Npy read_npy(const Path& path);
void write_npy(const Path& path, const Npy& array);

}  // namespace plangate::gates::audit
