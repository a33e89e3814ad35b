// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>

#include "engine/target/target.h"

namespace plangate::gates {

// Runs programs with the exact oracle's functions. It takes no single steps.
[[nodiscard]] std::unique_ptr<Target> reference_target(ThreadPool& pool);

}  // namespace plangate::gates
