// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "engine/target/target.h"

namespace plangate {

enum class Hosting {
  kInProcess,
  kIsolated,  // A plug-in runs in a worker, and every worker guards its arrays.
};

// The built-in targets, plug-ins and workers, by what --target says.
[[nodiscard]] TargetOpener target_named(const std::string& spec, double timeout_seconds,
                                        Hosting hosting);

}  // namespace plangate
