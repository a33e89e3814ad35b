// SPDX-License-Identifier: Apache-2.0
// The engine's commands. `services` must outlive them.
#pragma once

#include "engine/cli/model_options.h"

namespace plangate {

void add_pack_command(const Command& program, const Services& services);
void add_export_command(const Command& program, const Services& services);
void add_plan_command(const Command& program, const Services& services);
void add_inspect_command(const Command& program, const Services& services);
void add_tokenize_command(const Command& program, const Services& services);
void add_run_command(const Command& program, const Services& services);
void add_perplexity_command(const Command& program, const Services& services);
void add_signing_commands(const Command& program);

}  // namespace plangate
