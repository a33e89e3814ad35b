// SPDX-License-Identifier: Apache-2.0
// Holds a plan against a target's caps, once, before anything runs.
#pragma once

#include <cstddef>

#include "engine/target/target.h"

namespace plangate {

// kHost or kTarget.
[[nodiscard]] Executor executor_on(const Target& target, const Step& step);

// Refuses a plan that the target cannot run with a cache of `context` positions.
void check_target_fits(const Plan& plan, const Target& target, std::size_t context);

}  // namespace plangate
