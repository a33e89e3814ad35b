// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "engine/runtime/weights.h"
#include "engine/target/instruction.h"

namespace plangate {

// What a target keeps for the programs that it runs: a buffer for each area, and the segments that
// it has prepared. Both are made when they are first needed.
class PreparedSegments {
 public:
  // All of these must outlive it. `tables` is the contents of kTableBuffer.
  PreparedSegments(Target& target, const Weights& weights, std::span<const Program> programs,
                   std::size_t max_rows, const std::vector<std::uint8_t>& tables);
  PreparedSegments(const PreparedSegments&) = delete;
  PreparedSegments& operator=(const PreparedSegments&) = delete;
  ~PreparedSegments() { discard_all(); }

  [[nodiscard]] pg_handle buffer(std::size_t area);
  // It knows a segment by the address of its instructions, as `encode` gave them.
  [[nodiscard]] pg_handle prepared(std::span<const pg_instruction> segment);
  // Must come before any of their weights are released.
  void discard_all();

 private:
  Target& target_;
  const Weights& weights_;
  std::size_t max_rows_;
  const std::vector<std::uint8_t>& tables_;
  std::vector<std::size_t> row_bytes_;  // By area.
  std::map<std::size_t, Owned> buffers_;
  std::map<const pg_instruction*, pg_handle> prepared_;
};

}  // namespace plangate
