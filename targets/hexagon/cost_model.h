// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/program/estimate.h"
#include "engine/target/target.h"

namespace plangate::hexagon {

// A pass of `rows` rows at that depth, from exact packet counts and a chip's profile.
// docs/targets/hexagon.md has the assumptions.
[[nodiscard]] Estimate estimate(const Plan& plan, std::size_t rows, std::size_t depth,
                                const TargetOptions& options);

[[nodiscard]] double seconds_for(std::span<const Product> products, const TargetOptions& options);

}  // namespace plangate::hexagon
