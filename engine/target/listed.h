// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>

#include "engine/target/target.h"

namespace plangate {

// The caps, less any op, kind or row count for which the table has no kernel.
[[nodiscard]] pg_caps listed_caps(pg_caps caps, const KernelTable& table);

// Gives a target its code's origin. If that has a table, only what the table lists reaches the
// target. `held` lives as long as the target.
[[nodiscard]] std::unique_ptr<Target> with_code(std::unique_ptr<Target> target, TargetCode code,
                                                std::shared_ptr<const void> held);

}  // namespace plangate
