// SPDX-License-Identifier: Apache-2.0
// HVX kernels in a worker under QEMU. docs/targets/hexagon.md describes it.
#pragma once

#include <memory>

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

}  // namespace plangate::hexagon
