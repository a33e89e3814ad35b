// SPDX-License-Identifier: Apache-2.0
// One AIE2P core. It sees only its own memory, and has only integer arithmetic.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "targets/xdna/model/program.h"

namespace plangate::xdna {

class Core {
 public:
  explicit Core(const Program& program) : program_(program), memory_(program.l1.bytes) {}

  [[nodiscard]] std::span<std::uint8_t> memory() { return memory_; }
  void clear_sums();
  // Adds the products of the tile in buffer 0 or 1.
  void add_tile(std::size_t buffer, std::size_t cols);

 private:
  using Lanes = std::array<std::int32_t, kPanelRows>;

  void expand(const std::uint8_t* tile, std::size_t cols);
  template <std::size_t M, std::size_t K, std::size_t N>
  void multiply(std::size_t buffer, std::size_t cols);

  const Program& program_;
  std::vector<std::uint8_t> memory_;
  // The expanded tile, for which the program keeps room in L1. An int4 takes a byte here.
  std::array<std::array<std::int8_t, kPanelRows>, kTileCols> codes_{};
  std::array<Lanes, kTileCols / kColStep> scales_{};
  std::array<Lanes, kTileCols / kColStep> offsets_{};
};

}  // namespace plangate::xdna
