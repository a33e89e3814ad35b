// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstdint>

#include "gates/runner/gate.h"

namespace plangate::gates {

// The ops that always run on the host, against the oracle, around every vector edge and with
// zero, subnormal, huge, infinite and NaN inputs.
void check_host_math(const HostKernels& kernels, std::uint64_t seed, Result& result);

}  // namespace plangate::gates
