// SPDX-License-Identifier: Apache-2.0
// Holds a plan against a target's caps, once, before anything runs.
#pragma once

#include <cstddef>
#include <set>

#include "engine/program/program.h"
#include "engine/target/target.h"

namespace plangate {

// Whether it supports the instruction, and has kernels for the kinds of its weights.
[[nodiscard]] bool runs_in_program(Target& target, const pg_instruction& instruction);
// The program that this target runs, or would run if it also supported the `adopted` ops.
[[nodiscard]] Program lower_for(Target& target, const Plan& plan, Phase phase = Phase::kGeneration,
                                const std::set<OpKind>& adopted = {});

// Refuses a plan that the target cannot run.
void check_target_fits(const Plan& plan, Target& target);
// Refuses a state of `context` positions that the target cannot hold.
void check_state_fits(const StateSpec& state, const Target& target, std::size_t context);

}  // namespace plangate
