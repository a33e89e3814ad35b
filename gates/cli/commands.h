// SPDX-License-Identifier: Apache-2.0
// The commands that check targets and run experiments. `services` must outlive them.
#pragma once

#include <functional>

#include "engine/cli/model_flags.h"
#include "gates/release/policy.h"

namespace plangate {

// Runs what `make` gives, and prints and writes the report as `machine` asks. Gives the exit
// status.
int run_and_report(const GateOptions& machine, const std::function<gates::ReleasePolicy()>& make,
                   const Services& services);

void add_audit_command(const Command& program, const Services& services);
void add_gate_command(const Command& program, const Services& services);
void add_release_commands(const Command& program, const Services& services);
void add_diff_command(const Command& program);
void add_replay_command(const Command& program);
void add_mutants_command(const Command& program);
void add_new_target_command(const Command& program);
void add_targets_command(const Command& program);
void add_lease_command(const Command& program);
void add_reference_command(const Command& program);
void add_experiment_commands(const Command& program, const Services& services);

}  // namespace plangate
