// SPDX-License-Identifier: Apache-2.0
#include "engine/target/instruction.h"

#include <fmt/core.h>

#include <algorithm>

namespace plangate {
namespace {

OperandRange range_of(const pg_instruction& instruction, const pg_operand& operand,
                      const pg_arguments& arguments) {
  const std::size_t before = instruction.group < 0 ? 0 : arguments.group_starts[instruction.group];
  return {operand.buffer, operand.offset + before * operand.group_stride, Element::kF32,
          rows_of(instruction, arguments), operand.cols};
}

OperandRange as(Element type, OperandRange range) {
  range.type = type;
  if (type == Element::kI8) range.cols = round_up(range.cols, kColStep);
  return range;
}

OperandRange plane_of(const pg_instruction& instruction, OperandRange range) {
  range.offset += instruction.plane * range.bytes();
  return range;
}

OperandRange planes_of(const pg_instruction& instruction, OperandRange range) {
  range.rows *= input_format(instruction).planes();
  return range;
}

double positions_seen(const pg_instruction& step, const pg_slice& slice) {
  return std::min(slice.past + slice.rows, step.window != 0 ? step.window : ~0U);
}

pg_op labelled_op(const pg_instruction& instruction, std::size_t rows) {
  pg_op op =
      make_op(kind_of(instruction), rows, Component::kDecode, Role::kHead, instruction.layer);
  op.role = name_of(parse_enum<Role>(instruction.role).value_or(Role::kHead)).data();
  return op;
}

pg_op product_launch(const Bound& bound) {
  const pg_instruction& instruction = bound.instruction;
  pg_op op = labelled_op(instruction, bound.rows);
  pg_gemv& gemv = op.gemv;
  gemv.cols = instruction.inputs[0].cols;
  gemv.exact = instruction.scheme == PG_I8_DYNAMIC ? 0 : 1;
  gemv.codes = reinterpret_cast<const std::int8_t*>(bound.inputs[0]);
  gemv.multipliers = reinterpret_cast<const std::int32_t*>(bound.inputs[1]);
  gemv.scales = reinterpret_cast<const float*>(bound.inputs[2]);
  gemv.matrix_count = instruction.weight_count;
  for (std::size_t i = 0; i < gemv.matrix_count; ++i) {
    gemv.matrices[i] = instruction.weights[i].handle;
    gemv.outputs[i] = instruction.outputs[i].cols;
    gemv.out[i] = bound.outputs[i];
  }
  if (instruction.op == PG_DO_LM_HEAD)
    gemv.best = reinterpret_cast<std::uint32_t*>(bound.outputs[1]);
  return op;
}

pg_op step_launch(const Bound& bound, std::size_t sequence) {
  const pg_arguments& arguments = bound.arguments;
  const pg_slice& slice = arguments.sequences[sequence];
  pg_op op =
      step_shape(bound.instruction,
                 arguments.states[sequence * arguments.state_count + bound.instruction.state]);
  op.rows = slice.rows;
  pg_sequence& own = sequence_of(op);
  own = {own.buffer,
         0,
         slice.past,
         slice.commit,
         arguments.parents + slice.first_row,
         arguments.positions + slice.first_row};
  const auto in = [&](std::size_t i, std::size_t cols) {
    return reinterpret_cast<const float*>(bound.inputs[i]) + slice.first_row * cols;
  };
  float* out = bound.outputs[0] == nullptr
                   ? nullptr
                   : reinterpret_cast<float*>(bound.outputs[0]) +
                         std::size_t{slice.first_row} * bound.instruction.outputs[0].cols;
  if (op.kind == PG_ATTN_STEP) {
    const std::size_t dim = op.attn.head_dim;
    op.attn.queries = in(0, op.attn.heads * dim);
    op.attn.keys = in(1, op.attn.kv_heads * dim);
    op.attn.values = in(2, op.attn.kv_heads * dim);
    op.attn.out = out;
  } else {
    op.gdn.inputs = in(0, channels_of(op.gdn));
    op.gdn.decay_in = in(1, op.gdn.value_heads);
    op.gdn.beta_in = in(2, op.gdn.value_heads);
    op.gdn.out = out;
  }
  return op;
}

}  // namespace

Arguments Arguments::copy_of(const pg_arguments& given) {
  const auto copy = [](const auto* first, std::size_t count) {
    return std::vector(first, first + count);
  };
  return {copy(given.tokens, given.rows),
          copy(given.positions, given.rows),
          copy(given.parents, given.rows),
          copy(given.sequences, given.sequence_count),
          copy(given.states, std::size_t{given.sequence_count} * given.state_count),
          copy(given.group_starts, given.group_count + 1),
          copy(given.members, given.group_starts[given.group_count]),
          copy(given.transfers, given.transfer_count)};
}

pg_arguments Arguments::view() const {
  const auto count = [](std::size_t value) { return static_cast<std::uint32_t>(value); };
  return {sizeof(pg_arguments),
          count(tokens.size()),
          count(sequences.size()),
          count(sequences.empty() ? 0 : states.size() / sequences.size()),
          count(group_starts.size() - 1),
          count(transfers.size()),
          tokens.data(),
          positions.data(),
          parents.data(),
          sequences.data(),
          states.data(),
          group_starts.data(),
          members.data(),
          transfers.data()};
}

std::span<const std::uint32_t> members_of(const pg_arguments& arguments, std::size_t group) {
  return {arguments.members + arguments.group_starts[group],
          arguments.members + arguments.group_starts[group + 1]};
}

std::size_t rows_of(const pg_instruction& instruction, const pg_arguments& arguments) {
  return instruction.group < 0 ? arguments.rows : members_of(arguments, instruction.group).size();
}

double products_in(const pg_instruction& instruction, const pg_arguments& arguments) {
  const auto rows = static_cast<double>(rows_of(instruction, arguments));
  const bool multiplies = instruction.op == PG_DO_GEMV || instruction.op == PG_DO_FLOAT_GEMV ||
                          instruction.op == PG_DO_LM_HEAD;
  double products = rows * std::max(instruction.inputs[0].cols, instruction.outputs[0].cols) *
                    (1 + 4.0 * instruction.key_dim);
  for (const pg_weight& weight :
       std::span(instruction.weights, multiplies ? instruction.weight_count : 0))
    products += rows * weight.rows * weight.cols;
  for (const pg_slice& slice : std::span(arguments.sequences, arguments.sequence_count))
    products += 2.0 * slice.rows * instruction.heads * instruction.head_dim *
                positions_seen(instruction, slice);
  return products;
}

double bytes_touched(const pg_instruction& instruction, const pg_arguments& arguments) {
  double bytes = 0;
  for (std::size_t i = 0; i < instruction.input_count; ++i)
    bytes += static_cast<double>(input_range(instruction, i, arguments).bytes());
  for (std::size_t i = 0; i < instruction.output_count; ++i)
    bytes += static_cast<double>(output_range(instruction, i, arguments).bytes());
  const bool looks_up = instruction.op == PG_DO_EMBED || instruction.op == PG_DO_ADD_POSITION ||
                        instruction.op == PG_DO_RESCALE;
  for (const pg_weight& weight :
       std::span(instruction.weights, looks_up ? 0 : instruction.weight_count))
    bytes += static_cast<double>(layout_of(weight).bytes());
  for (const pg_slice& slice :
       std::span(arguments.sequences, is_step(instruction) ? arguments.sequence_count : 0)) {
    const auto state = static_cast<double>(state_bytes(step_shape(instruction, {0, 1})));
    bytes += state * (instruction.op == PG_DO_ATTN_STEP ? positions_seen(instruction, slice) : 2);
  }
  return bytes;
}

std::string describe(const pg_instruction& instruction) {
  const pg_operand& widest =
      instruction.input_count != 0 ? instruction.inputs[0] : instruction.outputs[0];
  std::string text = fmt::format("{} of {} columns", name_of(kind_of(instruction)), widest.cols);
  if (instruction.weight_count != 0 && instruction.weights[0].kind != PG_F32)
    text += ", " + describe(layout_of(instruction.weights[0]).format);
  if (instruction.scheme != PG_I8_DYNAMIC)
    text += fmt::format(", {}", name_of(input_format(instruction).scheme));
  if (instruction.op == PG_DO_ACTIVATE)
    text += fmt::format(", {}", name_of(static_cast<Nonlinearity>(instruction.activation)));
  if (instruction.op == PG_DO_ATTN_STEP)
    text += fmt::format(", {} cache", name_of(static_cast<KvType>(instruction.kv_type)));
  if (instruction.window != 0) text += fmt::format(", a window of {}", instruction.window);
  return instruction.group < 0 ? text : text + ", in a group";
}

bool is_well_formed(const pg_instruction& instruction) {
  return instruction.op < static_cast<std::uint32_t>(OpKind::kCount) &&
         instruction.op != PG_DO_ROUTE && instruction.role[sizeof instruction.role - 1] == '\0' &&
         std::max({instruction.input_count, instruction.output_count, instruction.weight_count}) <=
             PG_MAX_OPERANDS &&
         instruction.scheme <= PG_I16_STATIC && instruction.activation <= PG_RELU2 &&
         instruction.kv_type <= PG_KV_INT8 &&
         std::ranges::all_of(instruction.weights,
                             [](const pg_weight& weight) { return weight.kind <= PG_PANEL_BF16; });
}

bool is_well_formed(const Arguments& arguments) {
  const std::size_t rows = arguments.tokens.size();
  std::size_t next = 0;
  for (const pg_slice& slice : arguments.sequences) {
    if (slice.first_row != next) return false;
    next += slice.rows;
  }
  return rows != 0 && next == rows && arguments.positions.size() == rows &&
         arguments.parents.size() == rows &&
         arguments.states.size() % arguments.sequences.size() == 0 &&
         !arguments.group_starts.empty() && std::ranges::is_sorted(arguments.group_starts) &&
         arguments.group_starts.back() == arguments.members.size() &&
         std::ranges::all_of(arguments.members, [&](std::size_t row) { return row < rows; }) &&
         std::ranges::is_sorted(arguments.transfers, {}, &pg_transfer::after);
}

OperandRange input_range(const pg_instruction& instruction, std::size_t i,
                         const pg_arguments& arguments) {
  const pg_operand& operand = instruction.inputs[i];
  OperandRange range = range_of(instruction, operand, arguments);
  if (reads_codes(instruction) && i < 2)
    return i == 0 ? plane_of(instruction, as(Element::kI8, range)) : as(Element::kI32, range);
  if (instruction.op == PG_DO_RESCALE && i == 0)
    return planes_of(instruction, as(Element::kI64, range));
  if (instruction.op == PG_DO_GATHER) range.rows = arguments.rows;
  if (instruction.op == PG_DO_MIX && i == 2) {
    range.rows = arguments.group_starts[arguments.group_count - 1];
    range.cols = operand.group_stride / sizeof(float);
  }
  return range;
}

OperandRange output_range(const pg_instruction& instruction, std::size_t i,
                          const pg_arguments& arguments) {
  const OperandRange range = range_of(instruction, instruction.outputs[i], arguments);
  if (instruction.op == PG_DO_QUANTIZE && i == 0)
    return planes_of(instruction, as(Element::kI8, range));
  if (instruction.op == PG_DO_GEMV && instruction.scheme != PG_I8_DYNAMIC)
    return plane_of(instruction, as(Element::kI64, range));
  return i == 1 && (instruction.op == PG_DO_QUANTIZE || instruction.op == PG_DO_LM_HEAD)
             ? as(Element::kI32, range)
             : range;
}

OperandRange table_range(const pg_instruction& instruction) {
  const pg_operand& table = instruction.table;
  return {table.buffer, table.offset,
          instruction.op == PG_DO_RESCALE ? Element::kI64 : Element::kI32, 1, table.cols};
}

pg_op step_shape(const pg_instruction& step, const pg_state& state) {
  pg_op op = labelled_op(step, 0);
  if (step.op == PG_DO_ATTN_STEP) {
    op.attn = {{state.buffer}, step.heads,     step.kv_heads,
               step.head_dim,  state.capacity, step.kv_type};
    window_of(op) = step.window;
  } else {
    op.gdn = {{state.buffer},         step.key_heads,         step.value_heads,
              step.key_dim,           step.value_dim,         step.taps,
              step.weights[0].handle, step.weights[1].handle, step.weights[2].handle};
  }
  return op;
}

void add_launches(const Bound& bound, std::vector<pg_op>& launches) {
  if (!is_step(bound.instruction)) return launches.push_back(product_launch(bound));
  for (std::size_t i = 0; i < bound.arguments.sequence_count; ++i)
    launches.push_back(step_launch(bound, i));
}

}  // namespace plangate
