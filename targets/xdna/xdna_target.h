// SPDX-License-Identifier: Apache-2.0
// docs/targets/xdna.md describes both targets.
#pragma once

#include "engine/program/estimate.h"
#include "engine/target/target.h"
#include "targets/xdna/interface/device.h"

namespace plangate::xdna {

// The array model. With --kernels it has just the kernels that that set lists, and no programs.
[[nodiscard]] TargetOpener model_target(const TargetOptions& options);
// A user's own kernels on a device. `module` is the XRT driver, or empty for this build's.
[[nodiscard]] TargetOpener device_target(const Path& module, const TargetOptions& options);

// What the model runs, with its predicted costs. The device must outlive it.
[[nodiscard]] TargetCode model_code(const TargetOptions& options, const Device& device);

// The array's time for a pass of `rows` rows, from each launch's tile program. Nothing is executed.
[[nodiscard]] Estimate estimate(const Plan& plan, std::size_t rows, std::size_t depth,
                                const TargetOptions& options);

[[nodiscard]] double seconds_for(std::span<const Product> products, const TargetOptions& options);

}  // namespace plangate::xdna
