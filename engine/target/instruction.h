// SPDX-License-Identifier: Apache-2.0
// Facts about a pg_instruction and its arguments, for all the code that runs, sends or checks one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/program/encode.h"
#include "engine/target/op.h"

namespace plangate {

// Owns the arrays of a pg_arguments. A transfer's memory stays the caller's.
struct Arguments {
  [[nodiscard]] static Arguments copy_of(const pg_arguments& given);
  [[nodiscard]] pg_arguments view() const;

  std::vector<std::uint32_t> tokens;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> parents;
  std::vector<pg_slice> sequences;
  std::vector<pg_state> states;
  std::vector<std::uint32_t> group_starts{0};
  std::vector<std::uint32_t> members;
  std::vector<pg_transfer> transfers;
};

// Calls visit(name, array) for each array but the transfers, in wire order.
void for_each_array(auto& arguments, const auto& visit) {
  visit("tokens", arguments.tokens);
  visit("positions", arguments.positions);
  visit("parents", arguments.parents);
  visit("sequences", arguments.sequences);
  visit("states", arguments.states);
  visit("group_starts", arguments.group_starts);
  visit("members", arguments.members);
}

// Calls visit(operand) for each input, each output and any table.
void for_each_operand(auto& instruction, const auto& visit) {
  for (auto& operand : std::span(instruction.inputs, instruction.input_count)) visit(operand);
  for (auto& operand : std::span(instruction.outputs, instruction.output_count)) visit(operand);
  if (instruction.table.cols != 0) visit(instruction.table);
}

// Calls run(index) for each of `count` instructions, and move(transfer, its bytes on the host) for
// each transfer, all in their order.
void for_each_step(std::size_t count, const pg_arguments& arguments, const auto& move,
                   const auto& run) {
  std::span<const pg_transfer> left(arguments.transfers, arguments.transfer_count);
  for (std::size_t at = 0; at <= count; ++at) {
    for (; !left.empty() && left.front().after == at; left = left.subspan(1))
      move(left.front(),
           std::span(static_cast<std::uint8_t*>(left.front().host), left.front().bytes));
    if (at < count) run(at);
  }
}
// A `move` for that, by the target's read and write.
inline auto transfers_by(auto& target) {
  return [&target](const pg_transfer& each, std::span<std::uint8_t> bytes) {
    each.to_host != 0 ? target.read(each.buffer, each.offset, bytes)
                      : target.write(each.buffer, each.offset, bytes);
  };
}

[[nodiscard]] inline bool is_step(const pg_instruction& instruction) {
  return instruction.op == PG_DO_ATTN_STEP || instruction.op == PG_DO_GDN_STEP;
}
// A gemv, or an lm_head with a quantised matrix.
[[nodiscard]] inline bool reads_codes(const pg_instruction& instruction) {
  return instruction.op == PG_DO_GEMV ||
         (instruction.op == PG_DO_LM_HEAD && instruction.input_count == 3);
}
[[nodiscard]] std::span<const std::uint32_t> members_of(const pg_arguments& arguments,
                                                        std::size_t group);
[[nodiscard]] std::size_t rows_of(const pg_instruction& instruction, const pg_arguments& arguments);
// Roughly what it costs: its multiplications, and the bytes that it reads and writes.
[[nodiscard]] double products_in(const pg_instruction& instruction, const pg_arguments& arguments);
[[nodiscard]] double bytes_touched(const pg_instruction& instruction,
                                   const pg_arguments& arguments);
// "rms_norm of 576 columns"
[[nodiscard]] std::string describe(const pg_instruction& instruction);
// For numbers that came from outside: whether the counts and the choices are possible.
[[nodiscard]] bool is_well_formed(const pg_instruction& instruction);
[[nodiscard]] bool is_well_formed(const Arguments& arguments);

// The part of a buffer that an operand is, in one run: [rows][cols].
struct OperandRange {
  [[nodiscard]] std::size_t bytes() const { return rows * cols * element_bytes(type); }

  pg_handle buffer = 0;
  std::size_t offset = 0;
  Element type = Element::kF32;
  std::size_t rows = 0;
  std::size_t cols = 0;
};
[[nodiscard]] OperandRange input_range(const pg_instruction& instruction, std::size_t i,
                                       const pg_arguments& arguments);
[[nodiscard]] OperandRange output_range(const pg_instruction& instruction, std::size_t i,
                                        const pg_arguments& arguments);
[[nodiscard]] OperandRange table_range(const pg_instruction& instruction);

// An instruction whose operands are in this process's memory.
struct Bound {
  // address(range) finds each.
  Bound(const pg_instruction& of, const pg_arguments& with, const auto& address)
      : instruction(of), arguments(with), rows(rows_of(of, with)) {
    for (std::size_t i = 0; i < of.input_count; ++i) inputs[i] = address(input_range(of, i, with));
    for (std::size_t i = 0; i < of.output_count; ++i)
      outputs[i] = address(output_range(of, i, with));
    if (of.table.cols != 0) table = address(table_range(of));
  }

  const pg_instruction& instruction;
  const pg_arguments& arguments;
  std::size_t rows;
  std::array<const std::uint8_t*, PG_MAX_OPERANDS> inputs{};
  std::array<std::uint8_t*, PG_MAX_OPERANDS> outputs{};
  const std::uint8_t* table = nullptr;
  std::array<const MatrixView*, PG_MAX_OPERANDS> weights{};  // For those who need them.
};

// A step with only its shape and its buffer set.
[[nodiscard]] pg_op step_shape(const pg_instruction& step, const pg_state& state);
// Appends the launches that do the same: one for a product, and for a step one for each sequence.
// Their component is decode. Requires a step, or an instruction that reads codes.
void add_launches(const Bound& bound, std::vector<pg_op>& launches);

}  // namespace plangate
