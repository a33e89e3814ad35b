// SPDX-License-Identifier: Apache-2.0
// The host's share of a launch: filling a kernel's buffers, and rounding its sums.
#pragma once

#include <span>

#include "engine/include/plangate/plangate_target.h"
#include "targets/xdna/interface/driver.h"

namespace plangate::xdna {

// The matrices' panels end to end, then all their exponents. t2 is expanded if the shape is i4.
void write_weights(const Shape& shape, std::span<const MatrixView> matrices, std::uint8_t* buffer);
void write_inputs(const Shape& shape, const pg_gemv& op, std::size_t rows, std::uint8_t* buffer);
// `outs` are those matrices' outputs.
void read_outputs(const Shape& shape, std::span<const MatrixView> matrices, const pg_gemv& op,
                  std::size_t rows, const std::uint8_t* buffer, void* const* outs);

}  // namespace plangate::xdna
