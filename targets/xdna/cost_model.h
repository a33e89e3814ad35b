// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/program/estimate.h"
#include "engine/target/target.h"

namespace plangate::xdna {

// The array's time for a pass of `rows` rows, from each launch's tile program. Nothing is executed.
[[nodiscard]] Estimate estimate(const Plan& plan, std::size_t rows, const TargetOptions& options);

[[nodiscard]] double seconds_for(std::span<const Product> products, const TargetOptions& options);

}  // namespace plangate::xdna
