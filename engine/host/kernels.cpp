// SPDX-License-Identifier: Apache-2.0
#include "engine/host/kernels.h"

#include <array>
#include <cmath>

#include "engine/contract/contract.h"

namespace plangate {

extern const HostKernels kScalarHostKernels;
extern const HostKernels kAvx2HostKernels;
extern const HostKernels kAvx512HostKernels;

namespace {

double polynomial(std::span<const double> terms, double x) {
  double sum = 0;
  for (const double term : terms) sum = sum * x + term;
  return sum;
}

}  // namespace

const HostKernels& host_kernels([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return kAvx512HostKernels;
  if (isa == Isa::kAvx2 || isa == Isa::kAvxVnni) return kAvx2HostKernels;
#endif
  return kScalarHostKernels;  // On Arm the baseline already has NEON and fused multiply-add.
}

void rope_angles(std::size_t position, std::span<const float> frequencies, float gain,
                 float* cosines, float* sines) {
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const double angle = static_cast<float>(position) * frequencies[i];
    const double turns = std::nearbyint(angle * contract::kTwoOverPi);
    const double rest = angle - turns * contract::kHalfPi;
    const auto sine = static_cast<float>(rest * polynomial(contract::kSinTerms, rest * rest));
    const auto cosine = static_cast<float>(polynomial(contract::kCosTerms, rest * rest));
    const std::array cycle{sine, cosine, -sine, -cosine};
    const std::size_t quadrant = std::lrint(turns) & 3;
    sines[i] = cycle[quadrant] * gain;
    cosines[i] = cycle[(quadrant + 1) % 4] * gain;
  }
}

}  // namespace plangate
