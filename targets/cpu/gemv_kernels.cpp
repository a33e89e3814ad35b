// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/gemv_kernels.h"

namespace plangate::cpu {

extern const GemvKernelSet kScalarKernels;
extern const GemvKernelSet kAvx2Kernels;
extern const GemvKernelSet kAvxVnniKernels;
extern const GemvKernelSet kAvx512Kernels;
extern const GemvKernelSet kDotprodKernels;
extern const GemvKernelSet kI8mmKernels;

const GemvKernelSet& gemv_kernels([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return kAvx512Kernels;
  if (isa == Isa::kAvxVnni) return kAvxVnniKernels;
  if (isa == Isa::kAvx2) return kAvx2Kernels;
#elif defined(__aarch64__)
  if (isa == Isa::kI8mm) return kI8mmKernels;
  if (isa == Isa::kDotprod) return kDotprodKernels;
#endif
  return kScalarKernels;
}

}  // namespace plangate::cpu
