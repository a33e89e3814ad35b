// SPDX-License-Identifier: Apache-2.0
// When a program's instructions are submitted, and where their buffers lie.
#pragma once

#include <cstddef>
#include <vector>

#include "engine/program/program.h"

namespace plangate {

// No launch of a submission may read another's output, and its weights must be resident together.
// So a submission is a run of one op in one role, within `layer_block` layers.
[[nodiscard]] std::vector<Segment> cut_into_segments(const Program& program, Segment whole,
                                                     std::size_t layer_block);

// Gives each buffer its lifetime and its area. Requires the segments.
void place_buffers(Program& program);

}  // namespace plangate
