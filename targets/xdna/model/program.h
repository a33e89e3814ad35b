// SPDX-License-Identifier: Apache-2.0
// The tile program for one kernel. Each column takes four panels at a time, one for each core, and
// streams their tiles through its memory tile, once for each block of activation rows.
#pragma once

#include <array>

#include "targets/xdna/interface/device.h"
#include "targets/xdna/interface/driver.h"
#include "targets/xdna/model/descriptor.h"

namespace plangate::xdna {

// One of the core's multiply instructions: [m][k] int8 times [k][n], into 32 bits.
struct Multiply {
  std::size_t m;
  std::size_t k;
  std::size_t n;
  std::size_t weight_bits;
};

// Where things lie in a core's memory or a memory tile's. What streams has two buffers.
struct MemoryMap {
  std::array<std::size_t, 2> weights;
  std::array<std::size_t, 2> codes;
  std::array<std::size_t, 2> multipliers;
  std::size_t exponents;
  std::size_t sums;
  std::size_t bytes;  // A core's includes its expanded tile and its stack.
};

// Something's way between DRAM, a memory tile and a core.
struct Route {
  Descriptor dram;
  Descriptor l2_outer;  // What faces DRAM: all of a column's share.
  Descriptor l2_inner;  // What faces one core.
  Descriptor l1;
};

struct Routes {
  Route weights;
  Route codes;
  Route multipliers;
  Route exponents;
  Route sums;
};

class Program {
 public:
  // Refuses what would not fit the array.
  Program(const Shape& kernel, const Device& device);

  // For a tile of `cols` padded inputs, in a column that has `cores` panels in hand.
  [[nodiscard]] Routes routes(std::size_t cols, std::size_t cores) const;
  [[nodiscard]] std::size_t dram_bytes() const;
  // Without its submission.
  [[nodiscard]] double seconds(const Device& device) const;

  Shape shape;
  std::size_t columns;
  Multiply multiply;
  std::size_t block_rows = 0;
  MemoryMap l1{};
  MemoryMap l2{};
};

}  // namespace plangate::xdna
