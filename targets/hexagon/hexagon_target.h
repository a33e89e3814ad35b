// SPDX-License-Identifier: Apache-2.0
// HVX kernels in a worker under QEMU. docs/targets/hexagon.md describes it.
#pragma once

#include <memory>

#include "engine/program/estimate.h"
#include "engine/target/signed/kernel_set.h"
#include "engine/target/target.h"

namespace plangate::hexagon {

class Kernels {
 public:
  // Checks the kernel set. Refuses by name if there is none, or no emulator.
  explicit Kernels(const TargetOptions& options);

  // With `trace`, the emulator logs every packet to that file.
  [[nodiscard]] std::unique_ptr<Target> open(const TargetSetup& setup, bool guarded,
                                             const Path& trace = {}) const;

 private:
  std::shared_ptr<const KernelSet> set_;
  Path emulator_;
  Path program_;
  double timeout_seconds_;
};

// A pass of `rows` rows at that depth, from exact packet counts and a chip's profile.
// docs/targets/hexagon.md has the assumptions.
[[nodiscard]] Estimate estimate(const Plan& plan, std::size_t rows, std::size_t depth,
                                const TargetOptions& options);

[[nodiscard]] double seconds_for(std::span<const Product> products, const TargetOptions& options);

}  // namespace plangate::hexagon
