// SPDX-License-Identifier: Apache-2.0
// Static and 16-bit activations, on top of gemv's exact sums. See "Other activation schemes" in
// docs/numerics.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/container/format.h"
#include "engine/host/kernels.h"

namespace plangate {

// Writes one row's planes, the high one first and `stride` apart, each padded with zeros to a
// multiple of 32. Gives the row's scale. Requires a scheme that is not the default.
float to_planes(const HostKernels& kernels, const InputFormat& format, std::span<const float> x,
                std::int8_t* codes, std::size_t stride);

// What the zero point adds to each row's exact sum. Empty if it is 0.
[[nodiscard]] std::vector<std::int64_t> zero_point_sums(const InputFormat& input,
                                                        const MatrixView& matrix);

// Of a launch, whose sums are [planes][rows][outputs]. `offsets` are zero_point_sums.
[[nodiscard]] PlaneSums plane_sums(const InputFormat& format, const MatrixView& matrix,
                                   std::span<const std::int64_t> offsets, const std::int64_t* sums,
                                   std::size_t rows);
// One row of its outputs.
void from_planes(const HostKernels& kernels, PlaneSums launch, std::size_t row, float scale,
                 float* out);

}  // namespace plangate
