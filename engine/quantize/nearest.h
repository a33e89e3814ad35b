// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <span>

#include "engine/container/tiles.h"

namespace plangate {

// Rounds finite weights to i4 or i8 with bf16 scales, one for each `span` inputs: the format's
// group, or the whole row. i8 clips nothing and never writes -128. i4 tries several scales and
// keeps the one with the least squared error.
void round_to_nearest(std::span<const float> row, const Format& format, std::size_t span,
                      CodeRow& out);

}  // namespace plangate
