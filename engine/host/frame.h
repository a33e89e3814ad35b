// SPDX-License-Identifier: Apache-2.0
// What a program's instructions work on during one pass, in the host's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/include/plangate/plangate_target.h"
#include "engine/program/program.h"

namespace plangate {

struct Weight {
  MatrixView view;
  std::vector<std::int64_t> zero_point_sums;
  pg_handle handle = 0;  // Valid while it is resident on the executor that reads it.

  [[nodiscard]] const float* floats() const { return view.floats().data(); }
};

// The rows of each group, as the last route chose them.
struct RowGroups {
  // `chosen` is [rows][each], and every number in it is under `groups`.
  void assign(std::span<const std::uint32_t> chosen, std::size_t each, std::size_t groups);
  [[nodiscard]] std::span<const std::uint32_t> members(std::size_t group) const {
    return std::span(rows).subspan(starts[group], starts[group + 1] - starts[group]);
  }

  std::vector<std::uint32_t> starts;  // Of each group among `rows`, and then their end.
  std::vector<std::uint32_t> rows;
  std::vector<std::uint32_t> ranks;  // For each choice, the row's number within that group.
};

struct Frame {
  [[nodiscard]] std::size_t rows_of(const Instruction& instruction) const {
    return instruction.group ? groups.members(*instruction.group).size() : rows;
  }
  [[nodiscard]] bool is_grouped(Operand operand) const {
    return program->buffers[operand.buffer].groups_of_a_row != 0;
  }
  // `group` matters only for a buffer that groups share.
  template <class T>
  [[nodiscard]] T* at(Operand operand, std::optional<std::size_t> group) const {
    const BufferSpec& buffer = program->buffers[operand.buffer];
    const std::size_t first_row = is_grouped(operand) ? groups.starts[group.value()] : 0;
    return reinterpret_cast<T*>(areas[buffer.area] + first_row * buffer.row_bytes);
  }

  const Program* program = nullptr;
  std::span<const Weight> weights;  // As the plan's tensors.
  std::vector<std::uint8_t*> areas;
  std::size_t rows = 0;
  std::vector<Token> tokens;
  std::vector<std::int32_t> positions;
  RowGroups groups;
};

}  // namespace plangate
