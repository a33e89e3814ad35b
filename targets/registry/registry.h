// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "engine/target/target.h"

namespace plangate {

enum class Hosting {
  kInProcess,
  kIsolated,  // A plug-in runs in a worker, and every worker guards its arrays.
};

// The built-in targets, plug-ins and workers, by what --target says. Takes the device's lease, if
// it has one, until release_leases or the end of this process.
[[nodiscard]] TargetOpener target_named(const std::string& spec, const TargetOptions& options,
                                        Hosting hosting);
// Requires that no target with a lease is open.
void release_leases();

[[nodiscard]] bool is_plugin_path(const std::string& spec);
// Refuses a name that stands for no target, whether or not this machine could open it.
void check_target_name(const std::string& spec);

}  // namespace plangate
