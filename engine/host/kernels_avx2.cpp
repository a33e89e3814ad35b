// SPDX-License-Identifier: Apache-2.0
#include "engine/host/table.h"

namespace plangate {
extern const HostKernels kAvx2HostKernels = kTable;
}  // namespace plangate
