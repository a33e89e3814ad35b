// SPDX-License-Identifier: Apache-2.0
#include "engine/program/encode.h"

#include <cmath>

namespace plangate {
namespace {

static_assert(sizeof(pg_instruction) == 512);
static_assert(PG_DO_LM_HEAD == static_cast<int>(OpKind::kLmHead) &&
              PG_DO_ADD_POSITION == static_cast<int>(OpKind::kAddPosition));
static_assert(PG_I16_STATIC == static_cast<int>(InputScheme::kI16Static) &&
              PG_RELU2 == static_cast<int>(Nonlinearity::kReluSquared));
static_assert(PG_PANEL_BF16 == static_cast<int>(Kind::kBf16) + 1);

void set_step(pg_instruction& step, const StateSpec& state) {
  if (state.op == OpKind::kAttnStep) {
    step.heads = state.attention.heads;
    step.kv_heads = state.attention.kv_heads;
    step.head_dim = state.attention.head_dim;
    step.kv_type = static_cast<std::uint32_t>(state.kv);
    step.window = state.window;
    step.scale = 1 / std::sqrt(static_cast<float>(step.head_dim));
  } else {
    step.key_heads = state.gdn.key_heads;
    step.value_heads = state.gdn.value_heads;
    step.key_dim = state.gdn.key_dim;
    step.value_dim = state.gdn.value_dim;
    step.taps = state.gdn.conv_taps;
  }
}

}  // namespace

pg_instruction encode(const Plan& plan, const Program& program, const Instruction& instruction) {
  const auto operand = [&](const Operand& own) {
    const BufferSpec& buffer = program.buffers[own.buffer];
    return pg_operand{
        buffer.area, 0, static_cast<std::uint32_t>(own.cols),
        static_cast<std::uint32_t>(buffer.groups_of_a_row != 0 ? buffer.row_bytes : 0)};
  };
  pg_instruction out{};
  out.op = static_cast<std::uint32_t>(instruction.op);
  out.layer = instruction.layer;
  name_of(instruction.role).copy(out.role, sizeof out.role - 1);
  out.group = instruction.predicts ? static_cast<std::int32_t>(plan.model.moe.experts)
              : instruction.group  ? static_cast<std::int32_t>(*instruction.group)
                                   : PG_ALL_ROWS;
  for (const Operand& input : instruction.inputs) out.inputs[out.input_count++] = operand(input);
  for (const Operand& output : instruction.outputs)
    out.outputs[out.output_count++] = operand(output);
  for (const std::size_t weight : instruction.weights)
    out.weights[out.weight_count++] = describe_weight(plan.tensors[weight].layout(), weight);

  const Attributes& attributes = instruction.attributes;
  out.block = attributes.block;
  out.constant = attributes.input.is_static() ? attributes.input.scale : attributes.constant;
  out.scheme = static_cast<std::uint32_t>(attributes.input.scheme);
  out.zero_point = attributes.input.zero_point;
  out.plane = attributes.plane;
  out.activation = static_cast<std::uint32_t>(attributes.activation);
  out.signs_last = attributes.signs_last ? 1 : 0;
  out.table.cols = instruction.op == OpKind::kRescale && out.zero_point != 0
                       ? out.outputs[0].cols
                       : attributes.runs.size();
  if (out.table.cols != 0) out.table.buffer = kTableBuffer;
  if (instruction.state) {
    out.state = *instruction.state;
    set_step(out, program.states[*instruction.state]);
  }
  return out;
}

pg_weight describe_weight(const Layout& layout, pg_handle handle) {
  const auto narrow = [](auto value) { return static_cast<std::uint32_t>(value); };
  const Format& format = layout.format;
  const bool in_float_panels = !is_quantised(format.kind) && !layout.is_plain();
  return {handle,
          narrow(format.kind) + (in_float_panels ? 1 : 0),
          narrow(format.scale),
          narrow(format.group),
          narrow(layout.rows),
          narrow(layout.cols)};
}

Layout layout_of(const pg_weight& weight) {
  const Format tiled{static_cast<Kind>(weight.kind - (weight.kind > PG_F32 ? 1 : 0)), weight.group,
                     static_cast<ScaleType>(weight.scale_type)};
  return {weight.kind == PG_F32 ? kPlainFloats : tiled, weight.rows, weight.cols};
}

}  // namespace plangate
