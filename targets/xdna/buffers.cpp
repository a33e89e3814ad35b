// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/buffers.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/container/tiles.h"
#include "engine/contract/contract.h"

namespace plangate::xdna {

void write_weights(const Shape& shape, std::span<const MatrixView> matrices, std::uint8_t* buffer) {
  std::uint8_t* exponents = buffer + shape.layout().exponents_offset();
  for (const MatrixView& matrix : matrices) {
    const Layout layout{shape.format, matrix.layout.rows, matrix.layout.cols};
    std::vector<std::uint8_t> expanded;
    if (layout.format != matrix.layout.format)
      expanded = encode_matrix(layout,
                               [&](std::size_t row, CodeRow& out) { get_codes(matrix, row, out); });
    const std::uint8_t* from = expanded.empty() ? matrix.data : expanded.data();
    buffer = std::copy_n(from, layout.exponents_offset(), buffer);
    exponents =
        std::copy_n(from + layout.exponents_offset(), layout.panels() * kPanelRows, exponents);
  }
}

void write_inputs(const Shape& shape, const pg_gemv& op, std::size_t rows, std::uint8_t* buffer) {
  std::fill_n(buffer, shape.input_bytes(), 0);
  std::memcpy(buffer, op.codes, rows * shape.padded_inputs());
  std::memcpy(buffer + shape.multipliers_offset(), op.multipliers,
              rows * shape.blocks() * sizeof(std::int32_t));
}

void read_outputs(const Shape& shape, std::span<const MatrixView> matrices, const pg_gemv& op,
                  std::size_t rows, const std::uint8_t* buffer, void* const* outs) {
  for (const MatrixView& matrix : matrices) {
    const std::size_t outputs = matrix.layout.rows;
    const std::uint8_t* exponents = matrix.data + matrix.layout.exponents_offset();
    for (std::size_t row = 0; row < rows; ++row) {
      const std::uint8_t* sums = buffer + row * shape.panels * kPanelRows * sizeof(std::int64_t);
      if (op.exact != 0) {
        std::memcpy(static_cast<std::int64_t*>(*outs) + row * outputs, sums,
                    outputs * sizeof(std::int64_t));
        continue;
      }
      float* out = static_cast<float*>(*outs) + row * outputs;
      for (std::size_t n = 0; n < outputs; ++n)
        out[n] = static_cast<float>(load<std::int64_t>(sums + n * sizeof(std::int64_t))) *
                 (power_of_two(load<std::int8_t>(exponents + n) - contract::kScaleBits) *
                  op.scales[row]);
    }
    buffer += matrix.layout.panels() * kPanelRows * sizeof(std::int64_t);
    ++outs;
  }
}

}  // namespace plangate::xdna
