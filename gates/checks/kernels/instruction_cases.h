// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>

#include "engine/base/rng.h"
#include "gates/checks/kernels/families.h"
#include "gates/launch/segment_case.h"

namespace plangate::gates {

// One instruction, with a few runs that differ in rows. Shapes grow with `turn`, which also takes
// every variant of the op in turn. Requires an op that a target can be offered.
[[nodiscard]] SegmentCase make_instruction_case(OpKind op, std::size_t turn, const Deck& deck,
                                                Rng& rng);

}  // namespace plangate::gates
