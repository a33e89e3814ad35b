// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>

#include "engine/runtime/model.h"
#include "gates/runner/gate.h"

namespace plangate::gates::batch {

// Runs requests through the server's scheduler, and holds each to what it gives on `alone`, which
// has room for `longest` positions. Gives how many tokens came from the prefix cache.
std::size_t check_scheduler(const Context& context, Model& shared, Forward& alone,
                            std::size_t longest, std::size_t requests, Result& result);

}  // namespace plangate::gates::batch
