// SPDX-License-Identifier: Apache-2.0
// Lossless ways into a quantised kind. Each gives false where the format cannot hold the row.
#pragma once

#include <cstddef>
#include <span>

#include "engine/container/tiles.h"

namespace plangate {

// Each group must be 0 and plus or minus one magnitude, which the scale type holds exactly, or
// to within that relative error.
[[nodiscard]] bool fit_ternary(std::span<const float> row, const Format& format, CodeRow& out,
                               float scale_error = 0);

// Keeps the codes, and splits or joins groups. Groups join if their scales are equal, or if all
// but one of them hold only zeros.
[[nodiscard]] bool fit_codes(const CodeRow& row, const Format& from, std::size_t cols,
                             const Format& to, CodeRow& out);

}  // namespace plangate
