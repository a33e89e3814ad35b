// SPDX-License-Identifier: Apache-2.0
#include "targets/opencl/launches.h"

#include <algorithm>
#include <array>
#include <vector>

namespace plangate::opencl {
namespace {

cl_uint number(auto value) { return static_cast<cl_uint>(value); }

}  // namespace

Array Room::reserve(const Queue& queue, std::size_t bytes) {
  if (!memory_ || bytes > bytes_) {
    memory_ = queue.allocate(bytes + bytes / 2);
    bytes_ = bytes + bytes / 2;
  }
  return {memory_.get()};
}

void Launcher::begin(const pg_arguments& arguments, std::size_t state_offset) {
  run_ = &arguments;
  state_offset_ = state_offset;
  const std::size_t rows = arguments.rows;
  const std::size_t groups = arguments.group_count;
  std::vector<std::uint32_t> words(arguments.tokens, arguments.tokens + rows);
  words.insert(words.end(), arguments.positions, arguments.positions + rows);
  words.insert(words.end(), arguments.parents, arguments.parents + rows);
  words.insert(words.end(), arguments.group_starts, arguments.group_starts + groups + 1);
  words.insert(words.end(), arguments.members, arguments.members + arguments.group_starts[groups]);
  tokens_ = sent_.reserve(queue_, bytes_of(words).size());
  positions_ = tokens_ + 4 * rows;
  parents_ = positions_ + 4 * rows;
  starts_ = parents_ + 4 * rows;
  members_ = starts_ + 4 * (groups + 1);
  queue_.write(tokens_, bytes_of(words));
}

// An argument that a kernel will not read must still be some buffer.
Array Launcher::in(std::size_t i) const {
  return i < op_->input_count ? array_at(op_->inputs[i].buffer, input_range(*op_, i, *run_).offset)
                              : tokens_;
}
Array Launcher::out(std::size_t i) const {
  return i < op_->output_count
             ? array_at(op_->outputs[i].buffer, output_range(*op_, i, *run_).offset)
             : tokens_;
}
Array Launcher::weight(std::size_t i) const {
  return i < op_->weight_count ? array_at(op_->weights[i].handle) : tokens_;
}

void Launcher::enqueue(const pg_instruction& instruction) {
  op_ = &instruction;
  rows_ = rows_of(instruction, *run_);
  if (rows_ == 0) return;
  if (!is_step(instruction)) return on_rows();
  for (std::size_t i = 0; i < run_->sequence_count; ++i) {
    const pg_state& state = run_->states[i * run_->state_count + instruction.state];
    instruction.op == PG_DO_ATTN_STEP ? attend(run_->sequences[i], state)
                                      : delta_net(run_->sequences[i], state);
  }
}

void Launcher::on_rows() {
  const pg_instruction& op = *op_;
  const cl_uint cols = op.outputs[0].cols;
  const Grid columns = for_columns(cols, rows_);
  const Layout layout = layout_of(op.weights[0]);
  const Array table = op.table.cols != 0 ? array_at(op.table.buffer, op.table.offset) : tokens_;
  switch (op.op) {
    case PG_DO_GEMV:
    case PG_DO_FLOAT_GEMV:
      return multiply();
    case PG_DO_LM_HEAD:
      multiply();
      return queue_.launch("find_best", for_groups(1, rows_), cols, out(0), out(1));
    case PG_DO_EMBED:
      return queue_.launch("embed", columns, cols, op.weights[0].kind,
                           number(bits_of(layout.format.kind)), op.weights[0].group,
                           op.weights[0].scale_type,
                           cl_ulong{layout.has_exponents() ? layout.tile_bytes(kTileCols) : 0},
                           cl_ulong{layout.panel_bytes()}, weight(0), tokens_, out(0));
    case PG_DO_RMS_NORM:
    case PG_DO_LAYER_NORM:
      return queue_.launch("norm", for_groups(cols / layout.cols, rows_), cols, number(layout.cols),
                           op.constant, number(op.op == PG_DO_LAYER_NORM), in(0), weight(0),
                           weight(1), out(0));
    case PG_DO_QUANTIZE:
      return queue_.launch("quantize", for_groups(op.outputs[1].cols, rows_), cols, op.scheme,
                           op.constant, op.zero_point, in(0), out(0), out(1), out(2));
    case PG_DO_ROPE:
      return queue_.launch("rope", for_columns(layout.cols, rows_), cols, op.block,
                           number(layout.cols), op.constant, weight(0), positions_, out(0));
    case PG_DO_HADAMARD:
      return queue_.launch("hadamard", for_groups(cols / op.block, rows_), cols, op.block,
                           number(op.weight_count != 0 && op.signs_last == 0), op.signs_last, in(0),
                           weight(0), out(0));
    case PG_DO_MIX:
      return queue_.launch("mix_experts", columns, cols, op.inputs[0].cols,
                           op.inputs[2].group_stride / 4, run_->group_count - 1, in(0), in(1),
                           in(2), in(3), starts_, members_, out(0));
    case PG_DO_GATHER:
      return queue_.launch(
          "gather", columns, cols, op.inputs[0].cols, op.block, number(op.group >= 0), in(0), in(1),
          table, members_ + std::size_t{4} * run_->group_starts[std::max(op.group, 0)], out(0));
    case PG_DO_RESCALE:
      return queue_.launch("rescale", columns, cols, number(op.scheme >= PG_I16_DYNAMIC),
                           op.table.cols, in(0), in(1), table,
                           weight(0) + layout.exponents_offset(), out(0));
    default:
      return queue_.launch(
          "each_element", columns, op.op, op.activation, op.op == PG_DO_SCALE ? op.constant : 1.0F,
          cols, in(0), op.weight_count != 0 ? weight(0) : in(1),
          op.input_count == 2 || op.op == PG_DO_ADD_POSITION ? cols : 0, positions_, out(0));
  }
}

void Launcher::multiply() {
  constexpr std::array<std::array<const char*, 2>, 3> kProducts{{{"product_2_1", "product_2_4"},
                                                                 {"product_4_1", "product_4_4"},
                                                                 {"product_8_1", "product_8_4"}}};
  const std::size_t items = kPanelRows / queue_.shape.lanes;
  for (std::size_t i = 0; i < op_->weight_count; ++i) {
    const pg_weight& matrix = op_->weights[i];
    const Layout layout = layout_of(matrix);
    const cl_ulong panel_bytes = layout.panel_bytes();
    if (!is_quantised(layout.format.kind)) {
      queue_.launch("float_product", {{layout.panels(), rows_, 1}, {items, 1, 1}}, matrix.cols,
                    matrix.rows, matrix.kind, panel_bytes, weight(i), in(0), out(i));
      continue;
    }
    queue_.launch(kProducts.at(bits_of(layout.format.kind) / 4).at(rows_ == 1 ? 0 : 1),
                  {{layout.panels(), 1, ceil_div(rows_, 4)}, {items, queue_.shape.splits, 1}},
                  number(rows_), matrix.cols, matrix.rows, matrix.group,
                  number(matrix.kind == PG_I4_OFFSET), matrix.scale_type,
                  number(op_->scheme != PG_I8_DYNAMIC), cl_ulong{layout.tile_bytes(kTileCols)},
                  panel_bytes, weight(i), weight(i) + layout.exponents_offset(), in(0), in(1),
                  in(2), out(i));
  }
}

// A tree is cut into chains. Each is laid in the slots of its positions, with its ancestors.
void Launcher::attend(const pg_slice& slice, const pg_state& state) {
  const pg_instruction& op = *op_;
  const std::size_t before = std::size_t{4} * slice.first_row;
  const std::int32_t* parents = run_->parents + slice.first_row;
  const Array cache = array_at(state.buffer, state_offset_);
  const std::size_t queries = before * op.heads * op.head_dim;
  const std::size_t keys = before * op.kv_heads * op.head_dim;
  for (std::size_t first = 0, end = 1; first < slice.rows; first = end++) {
    while (end < slice.rows && parents[end] == static_cast<std::int32_t>(end) - 1) ++end;
    queue_.launch("store_rows",
                  for_groups(std::size_t{2} * op.kv_heads,
                             run_->positions[slice.first_row + end - 1] - slice.past + 1),
                  op.kv_heads, op.head_dim, state.capacity, op.kv_type, number(end - 1),
                  parents_ + before, positions_ + before, in(1) + keys, in(2) + keys, cache);
    if (op.output_count != 0)
      queue_.launch("attend", for_groups(op.heads, end - first), op.heads, op.kv_heads, op.head_dim,
                    state.capacity, op.kv_type, op.window, op.scale, number(first),
                    positions_ + before, in(0) + queries, cache, out(0) + queries);
  }
}

void Launcher::delta_net(const pg_slice& slice, const pg_state& state) {
  const pg_instruction& op = *op_;
  const std::size_t before = std::size_t{4} * slice.first_row;
  const cl_uint channels = op.inputs[0].cols;
  const std::size_t matrix_bytes = 4 * matrix_floats(step_shape(op, state).gdn);
  const Array matrix = array_at(state.buffer, state_offset_);
  const Array history = matrix + matrix_bytes;
  const Array inputs = in(0) + before * channels;
  const Array spare =
      working_.reserve(queue_, matrix_bytes + std::size_t{4} * slice.rows * channels);
  const Array mixed = spare + matrix_bytes;
  queue_.launch("mix_channels", for_groups(2 * op.key_heads + op.value_heads, slice.rows),
                op.key_heads, op.key_dim, op.value_dim, channels, op.taps, slice.past,
                parents_ + before, inputs, weight(0), history, mixed);
  queue_.launch("scan_rows", for_columns(op.value_dim, op.value_heads), op.key_heads, op.key_dim,
                op.value_dim, channels, slice.rows, slice.past, op.output_count, parents_ + before,
                positions_ + before, mixed, in(1) + before * op.value_heads,
                in(2) + before * op.value_heads, weight(1), weight(2), matrix,
                slice.commit != 0 ? matrix : spare, out(0) + before * op.outputs[0].cols);
  if (slice.commit != 0)
    queue_.launch("keep_history", for_columns(channels, 1), channels, op.taps - 1, slice.rows,
                  slice.past, inputs, history);
}

}  // namespace plangate::opencl
