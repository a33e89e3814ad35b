// SPDX-License-Identifier: Apache-2.0
// The flags that every command with a MODEL takes.
#pragma once

#include "engine/cli/command.h"
#include "engine/open/model_options.h"

namespace plangate {

// With `lists`, the command declares MODEL, --weights, --kv, --target and --threads itself.
void declare_model_options(const Command& command, ModelOptions& options, const Services& services,
                           bool lists = false);
void declare_graph_options(const Command& command, ModelOptions& options);
void declare_cache_option(const Command& command, ModelOptions& options);
// For the commands that a plan's drafter matters to.
// A command that `decodes` also takes what no plan can store.
void declare_drafting_options(const Command& command, ModelOptions& options, bool decodes = false);
void declare_target_options(const Command& command, TargetOptions& options);
void declare_source_options(const Command& command, SourceOptions& options);

}  // namespace plangate
