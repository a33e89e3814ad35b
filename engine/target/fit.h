// SPDX-License-Identifier: Apache-2.0
// Holds a plan against a target's caps, once, before anything runs.
#pragma once

#include <cstddef>

#include "engine/program/program.h"
#include "engine/target/target.h"

namespace plangate {

// The program that this target runs.
[[nodiscard]] Program lower_for(const Target& target, const Plan& plan,
                                Phase phase = Phase::kGeneration);

// Refuses a plan that the target cannot run.
void check_target_fits(const Plan& plan, const Target& target);
// Refuses a state of `context` positions that the target cannot hold.
void check_state_fits(const StateSpec& state, const Target& target, std::size_t context);

}  // namespace plangate
