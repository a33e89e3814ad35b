// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "gates/runner/gate.h"

namespace plangate::gates {

// alloc, write, copy and read, against a model in host memory: at any alignment, from one byte to
// many megabytes, within and between buffers, and on both sides of 2 and 4 GiB.
void check_buffers(Target& target, const Options& options, Result& result);

}  // namespace plangate::gates
