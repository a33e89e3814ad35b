// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/ymm_kernels.h"

namespace plangate::cpu {
extern const GemvKernelSet kAvxVnniKernels = ymm_kernels();
}  // namespace plangate::cpu
