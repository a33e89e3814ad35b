// SPDX-License-Identifier: Apache-2.0
// When a program's instructions are submitted, what moves between them, and where their buffers
// lie.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/program/program.h"

namespace plangate {

// No single step may read another's output in its submission, so those are cut into runs of one op
// in one role, within `layer_block` layers. If the target `streams` its weights, so are its
// programs.
[[nodiscard]] std::vector<Segment> cut_into_segments(const Program& program, std::size_t first,
                                                     std::size_t layer_block, bool streams);

// Finds what each of a routine's segments must bring to the target or back, for the instructions
// after it, and for the host to have `results` at the end.
void plan_transfers(const Program& program, std::span<Segment> routine,
                    std::span<const std::size_t> results);

// Gives each buffer its lifetime and its area. Requires the segments.
void place_buffers(Program& program);

}  // namespace plangate
