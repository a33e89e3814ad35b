// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/neon.h"

namespace plangate::cpu {
extern const GemvKernelSet kDotprodKernels = kernel_set<Neon<Sdot>>(Isa::kDotprod);
}  // namespace plangate::cpu
