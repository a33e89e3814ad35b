// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "targets/opencl/queue.h"

namespace plangate::opencl {

// Refuses a device whose results are not IEEE's, and names the operation.
void probe_arithmetic(const Device& device, Queue& queue);

}  // namespace plangate::opencl
