// SPDX-License-Identifier: Apache-2.0
// The oracle's own reading of stored matrices, and the contract's products.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/container/format.h"
#include "oracle/exact/math.h"

namespace plangate::oracle {

struct WeightRow {
  std::size_t group = 0;
  std::vector<std::int16_t> codes;
  Vector scales;
  Vector offsets;    // Zeros for a kind that has none.
  int exponent = 0;  // Worked out from the scales, not read from the container.
  std::vector<std::int64_t> aligned_scales;
  std::vector<std::int64_t> aligned_offsets;
};

struct Activations {
  std::vector<std::int16_t> codes;
  std::vector<std::int32_t> multipliers;
  float scale = 0;
};

// Fills in the exponent, and the aligned scales and offsets.
void align(WeightRow& row);
// Requires a quantised kind.
[[nodiscard]] WeightRow read_codes(const MatrixView& matrix, std::size_t row);
// For any kind.
[[nodiscard]] Vector read_floats(const MatrixView& matrix, std::size_t row);

[[nodiscard]] Activations quantize(Floats x);
// In any scheme. The codes have any zero point taken off.
[[nodiscard]] Activations quantize_as(Floats x, const InputFormat& format);
[[nodiscard]] std::int64_t exact_sum(const WeightRow& weights, const Activations& x);
[[nodiscard]] float product(const WeightRow& weights, const Activations& x);

}  // namespace plangate::oracle
