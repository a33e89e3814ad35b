// SPDX-License-Identifier: Apache-2.0
// Moves rows into and out of tiles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/container/format.h"

namespace plangate {

// One row as integers and 16-bit scales: weight k is codes[k] * scale + offset of its group.
struct CodeRow {
  std::vector<std::int8_t> codes;  // Zeros up to a multiple of 32.
  std::vector<std::uint16_t> scales;
  std::vector<std::uint16_t> offsets;  // For i4_offset alone.

  // All zeros.
  void reset(const Format& format, std::size_t cols);
  void to_floats(const Format& format, std::span<float> out) const;
};

struct RowScaling {
  std::int8_t exponent = 0;
  std::size_t truncated = 0;  // Scales that lose bits when aligned under the exponent.
};

// Writes one row of a zeroed panel. Requires codes in the kind's range, and finite scales.
RowScaling put_codes(const Layout& layout, const CodeRow& row, std::uint8_t* panel,
                     std::size_t lane);
// Rounds to the layout's float kind.
void put_floats(const Layout& layout, std::span<const float> row, std::uint8_t* panel,
                std::size_t lane);

void get_codes(const MatrixView& matrix, std::size_t row, CodeRow& out);
// For any kind. `scratch` spares an allocation.
void get_floats(const MatrixView& matrix, std::size_t row, std::span<float> out, CodeRow& scratch);

// A whole quantised matrix in memory. fill(row, codes) is handed zeros.
[[nodiscard]] std::vector<std::uint8_t> encode_matrix(
    const Layout& layout, const std::function<void(std::size_t, CodeRow&)>& fill);
[[nodiscard]] std::vector<std::uint8_t> encode_floats(const Layout& layout,
                                                      std::span<const float> values);

}  // namespace plangate
