// SPDX-License-Identifier: Apache-2.0
// Faults of models that are stored in a rotated basis.
#include <string_view>
#include <vector>

#include "gates/mutants/catalogue.h"

namespace plangate::gates {
namespace {

constexpr std::string_view kFixture = "tiny-rotated";
constexpr std::size_t kFfnWidth = 416;

void signs_of_one_width_ignored(const float* x, const float* y, float* out, std::size_t n) {
  for (std::size_t i = 0; i < n; ++i) out[i] = n == kFfnWidth ? x[i] : x[i] * y[i];
}

}  // namespace

std::vector<Mutant> rotation_mutants() {
  return {{.id = "F12",
           .variant = "a",
           .fault = "the engine carries on without the rotation",
           .spoil_plan = [](Plan& plan) { plan.model.hadamard = {}; },
           .fixture = kFixture},
          {.id = "F12",
           .variant = "b",
           .fault = "one width's signs are all +1",
           .spoil_host_math =
               [](HostKernels& kernels) { kernels.multiply = signs_of_one_width_ignored; },
           .fixture = kFixture}};
}

}  // namespace plangate::gates
