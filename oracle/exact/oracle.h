// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>

#include "engine/core/forward.h"
#include "engine/plan/pack.h"

namespace plangate::oracle {

// The plan in plain loops: the definition of what every target must give. It reads the container
// itself. The pack and the pool must outlive it.
[[nodiscard]] std::unique_ptr<Forward> open(const Pack& pack, ThreadPool& pool);

}  // namespace plangate::oracle
