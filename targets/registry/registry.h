// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "targets/registry/table.h"

namespace plangate {

enum class TargetKind { kBuiltIn, kDriver, kWorker, kPlugin, kUnknown };
constexpr auto enum_names(TargetKind /*unused*/) {
  return names("built_in", "driver", "worker", "plugin", "unknown");
}

// The built-in targets, plug-ins and workers, by what --target says. Takes the device's lease, if
// it has one, until release_leases or the end of this process.
[[nodiscard]] TargetOpener target_named(const std::string& spec, const TargetOptions& options,
                                        Hosting hosting);
// Requires that no target with a lease is open.
void release_leases();

// Null unless `spec` names a built-in target, with an argument that it takes.
[[nodiscard]] const BuiltInTarget* built_in_target(std::string_view spec);
[[nodiscard]] TargetKind kind_of_target(std::string_view spec);
[[nodiscard]] inline bool is_plugin_path(std::string_view spec) {
  return kind_of_target(spec) == TargetKind::kPlugin;
}
// Whether the target runs code that plangate neither has nor hashes.
[[nodiscard]] inline bool runs_unseen_code(std::string_view spec) {
  return kind_of_target(spec) == TargetKind::kDriver || kind_of_target(spec) == TargetKind::kWorker;
}
[[nodiscard]] std::vector<TargetOpener> variants_of(const std::string& spec);
// All that --target may be, for the help.
[[nodiscard]] std::string target_names();
// Refuses a name that stands for no target, whether or not this machine could open it.
void check_target_name(const std::string& spec);

// As target_named, but it takes no lease.
[[nodiscard]] TargetOpener find_target(const std::string& spec, const TargetOptions& options,
                                       Hosting hosting);

}  // namespace plangate
