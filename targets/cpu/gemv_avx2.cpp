// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/flat_avx2.h"

namespace plangate::cpu {
extern const GemvKernelSet kAvx2Kernels = ymm_kernels(&kFlatAvx2);
}  // namespace plangate::cpu
