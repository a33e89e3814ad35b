// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "gates/runner/gate.h"

namespace plangate::gates {

// Cheap launches by the hundred thousand, for rare races and counters that wrap. At a budget of 1
// there are more than 2^16 submissions, each with every op that the target serves.
// Requires has_room_for_small. Gives how many launches ran. A failure gets a replay case.
std::size_t soak(const Context& context, Rig& rig, const std::vector<Format>& formats,
                 Result& result);

}  // namespace plangate::gates
