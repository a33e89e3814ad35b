// SPDX-License-Identifier: Apache-2.0
#include "engine/host/ops.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "engine/contract/contract.h"
#include "engine/host/planes.h"

namespace plangate::host_ops {
namespace {

// One instruction on the rows in hand.
struct Call {
  template <class T = float>
  [[nodiscard]] T* row_of(Operand operand, std::size_t row = 0) const {
    return frame.at<T>(operand, instruction.group) + row * operand.cols;
  }
  [[nodiscard]] const float* in(std::size_t i, std::size_t row = 0) const {
    return row_of(instruction.inputs[i], row);
  }
  template <class T = float>
  [[nodiscard]] T* out(std::size_t i, std::size_t row = 0) const {
    return row_of<T>(instruction.outputs[i], row);
  }
  [[nodiscard]] const Weight& weight(std::size_t i = 0) const {
    return frame.weights[instruction.weights[i]];
  }
  // Calls body(row) for each row, on the pool if rows of that many elements make it worthwhile.
  void for_rows(std::size_t elements, const auto& body) const {
    constexpr std::size_t kParallelElements = 16384;
    if (rows * elements >= kParallelElements)
      return host.pool.for_each(rows, [&](std::size_t row, std::size_t /*thread*/) { body(row); });
    for (std::size_t row = 0; row < rows; ++row) body(row);
  }
  void for_rows(const auto& body) const { for_rows(cols, body); }

  const Instruction& instruction;
  Frame& frame;
  HostOps& host;
  const HostKernels& kernels = host.kernels;
  const Attributes& attributes = instruction.attributes;
  std::size_t rows = frame.rows_of(instruction);
  std::size_t cols = instruction.outputs.front().cols;
};

void embed(const Call& call) {
  call.host.pool.for_each(call.rows, [&](std::size_t row, std::size_t thread) {
    get_floats(call.weight().view, call.frame.tokens[row], {call.out(0, row), call.cols},
               call.host.decoded[thread]);
  });
}

// Of each run of as many elements as there are gains.
void rms_norm(const Call& call) {
  const std::span<const float> gains = call.weight().view.floats();
  call.for_rows([&](std::size_t row) {
    for (std::size_t at = 0; at < call.cols; at += gains.size())
      call.kernels.rms_norm(call.in(0, row) + at, gains.data(), call.attributes.constant,
                            call.out(0, row) + at, gains.size());
  });
}

// The codes are [planes][rows][padded].
void quantize(const Call& call) {
  const InputFormat& format = call.attributes.input;
  const std::size_t padded = round_up(call.cols, kColStep);
  call.for_rows([&](std::size_t row) {
    std::int8_t* codes = call.out<std::int8_t>(0) + row * padded;
    auto* multipliers = call.out<std::int32_t>(1, row);
    if (format.is_default()) {
      *call.out(2, row) = call.kernels.quantize(call.in(0, row), call.cols, codes, multipliers);
    } else {
      std::fill_n(multipliers, call.instruction.outputs[1].cols, 1);
      *call.out(2, row) =
          to_planes(call.kernels, format, {call.in(0, row), call.cols}, codes, call.rows * padded);
    }
  });
}

void float_gemv(const Call& call) {
  for (std::size_t i = 0; i < call.instruction.weights.size(); ++i) {
    const MatrixView& matrix = call.weight(i).view;
    const Layout& layout = matrix.layout;
    const std::size_t panel_bytes = layout.panel_bytes();
    call.host.pool.for_each(layout.panels(), [&](std::size_t panel, std::size_t /*thread*/) {
      const std::size_t first = panel * kPanelRows;
      call.kernels.float_panel({layout.format.kind, matrix.data + panel * panel_bytes, layout.cols,
                                call.in(0), call.rows, call.out(i) + first, layout.rows,
                                std::min(kPanelRows, layout.rows - first)});
    });
  }
}

void add(const Call& call) {
  call.for_rows([&](std::size_t row) {
    const float* update =
        call.instruction.weights.empty() ? call.in(1, row) : call.weight().floats();
    call.kernels.add(call.in(0, row), update, call.out(0, row), call.cols);
  });
}

void rope(const Call& call) {
  const std::span<const float> frequencies = call.weight().view.floats();
  const std::size_t pairs = frequencies.size();
  float* angles = call.host.angles.reserve(call.rows * 2 * pairs);
  const std::pair wanted{call.instruction.weights.front(), call.attributes.constant};
  if (std::exchange(call.host.angles_of, wanted) != wanted) {
    call.for_rows(2 * pairs, [&](std::size_t row) {
      float* cosines = angles + row * 2 * pairs;
      rope_angles(call.frame.positions[row], frequencies, call.attributes.constant, cosines,
                  cosines + pairs);
    });
  }
  call.for_rows([&](std::size_t row) {
    const float* cosines = angles + row * 2 * pairs;
    for (std::size_t at = 0; at < call.cols; at += call.attributes.block)
      call.kernels.rope(call.out(0, row) + at, cosines, cosines + pairs, pairs);
  });
}

template <auto kKernel>
void gate(const Call& call) {
  call.for_rows([&](std::size_t row) {
    (call.kernels.*kKernel)(call.in(0, row), call.in(1, row), call.out(0, row), call.cols);
  });
}

// With no matrix, the target has already given the logits.
void lm_head(const Call& call) {
  float_gemv(call);
  call.for_rows([&](std::size_t row) {
    *call.out<Token>(1, row) = call.kernels.argmax(call.out(0, row), call.cols);
  });
}

// In place, unless the signs come first.
void hadamard(const Call& call) {
  const float* signs = call.instruction.weights.empty() ? nullptr : call.weight().floats();
  call.for_rows([&](std::size_t row) {
    float* out = call.out(0, row);
    if (signs != nullptr && !call.attributes.signs_last)
      call.kernels.multiply(call.in(0, row), signs, out, call.cols);
    call.kernels.hadamard(out, call.cols, call.attributes.block);
    if (call.attributes.signs_last) call.kernels.multiply(out, signs, out, call.cols);
  });
}

// A shared expert is the last of each row, and is numbered after the others.
void route(const Call& call) {
  const Routing rule{call.instruction.inputs[0].cols, call.attributes.active,
                     call.attributes.normalise};
  float* scratch = call.host.floats.reserve(call.rows * rule.experts);
  std::uint32_t* chosen = call.host.chosen.reserve(call.rows * rule.active);
  call.for_rows(rule.experts, [&](std::size_t row) {
    std::uint32_t* own = chosen + row * rule.active;
    call.kernels.route(call.in(0, row), rule, scratch + row * rule.experts, own, call.out(1, row));
    std::copy_n(own, rule.active, call.out(0, row));
    if (call.cols == rule.active) return;
    const float one = 1;
    call.out(0, row)[rule.active] = static_cast<float>(rule.experts);
    call.kernels.sigmoid_gate(call.in(1, row), &one, call.out(1, row) + rule.active, 1);
  });
  call.frame.groups.assign({chosen, call.rows * rule.active}, rule.active, rule.experts);
}

void mix(const Call& call) {
  const std::size_t choices = call.instruction.inputs[0].cols;
  const std::vector<std::uint32_t>& ranks = call.frame.groups.ranks;
  const std::size_t routed = ranks.size() / call.rows;
  call.for_rows(choices * call.cols, [&](std::size_t row) {
    std::fill_n(call.out(0, row), call.cols, 0.0F);
    for (std::size_t i = 0; i < choices; ++i) {
      const auto expert = static_cast<std::size_t>(call.in(0, row)[i]);
      const float* results = call.frame.at<float>(call.instruction.inputs[2 + expert], expert);
      const std::size_t rank = i < routed ? ranks[row * routed + i] : row;
      call.kernels.accumulate(call.in(1, row)[i], results + rank * call.cols, call.out(0, row),
                              call.cols);
    }
  });
}

// The inputs are equally wide. A group takes its own rows from them.
void gather(const Call& call) {
  const std::size_t run = call.attributes.block;
  const std::size_t each = call.instruction.inputs.front().cols / run;
  const std::optional<std::size_t> group = call.instruction.group;
  call.for_rows([&](std::size_t row) {
    const std::size_t from = group ? call.frame.groups.members(*group)[row] : row;
    float* out = call.out(0, row);
    for (const std::size_t chosen : call.attributes.runs)
      out = std::copy_n(call.in(chosen / each, from) + chosen % each * run, run, out);
  });
}

void rescale(const Call& call) {
  const PlaneSums sums =
      plane_sums(call.attributes.input, call.weight().view, call.weight().zero_point_sums,
                 call.row_of<std::int64_t>(call.instruction.inputs[0]), call.rows);
  call.for_rows([&](std::size_t row) {
    from_planes(call.kernels, sums, row, *call.in(1, row), call.out(0, row));
  });
}

void layer_norm(const Call& call) {
  call.for_rows([&](std::size_t row) {
    call.kernels.layer_norm(call.in(0, row), call.weight(0).floats(), call.weight(1).floats(),
                            call.attributes.constant, call.out(0, row), call.cols);
  });
}

void scale(const Call& call) {
  call.for_rows([&](std::size_t row) {
    call.kernels.scale(call.in(0, row), call.attributes.constant, call.out(0, row), call.cols);
  });
}

void activate(const Call& call) {
  const bool gated = call.instruction.inputs.size() == 2;
  call.for_rows([&](std::size_t row) {
    call.kernels.activate(call.attributes.activation, call.in(0, row),
                          gated ? call.in(1, row) : nullptr, call.out(0, row), call.cols);
  });
}

void add_position(const Call& call) {
  call.for_rows([&](std::size_t row) {
    const float* learned = call.weight().floats() + call.frame.positions[row] * call.cols;
    call.kernels.add(call.in(0, row), learned, call.out(0, row), call.cols);
  });
}

struct HostVersion {
  OpKind op;
  void (*run)(const Call&);  // Null for the ops that are always submitted.
};

constexpr std::array kHostVersions{
    HostVersion{OpKind::kEmbed, embed},
    HostVersion{OpKind::kRmsNorm, rms_norm},
    HostVersion{OpKind::kQuantize, quantize},
    HostVersion{OpKind::kGemv, nullptr},
    HostVersion{OpKind::kFloatGemv, float_gemv},
    HostVersion{OpKind::kAdd, add},
    HostVersion{OpKind::kRope, rope},
    HostVersion{OpKind::kAttnStep, nullptr},
    HostVersion{OpKind::kSigmoidGate, gate<&HostKernels::sigmoid_gate>},
    HostVersion{OpKind::kGdnStep, nullptr},
    HostVersion{OpKind::kSiluGate, gate<&HostKernels::silu_gate>},
    HostVersion{OpKind::kLmHead, lm_head},
    HostVersion{OpKind::kHadamard, hadamard},
    HostVersion{OpKind::kRoute, route},
    HostVersion{OpKind::kMix, mix},
    HostVersion{OpKind::kGather, gather},
    HostVersion{OpKind::kRescale, rescale},
    HostVersion{OpKind::kLayerNorm, layer_norm},
    HostVersion{OpKind::kScale, scale},
    HostVersion{OpKind::kActivate, activate},
    HostVersion{OpKind::kAddPosition, add_position},
};
static_assert(lists_every_op(kHostVersions), "an op has no host version");

}  // namespace
}  // namespace plangate::host_ops

namespace plangate {

void HostOps::run(const Instruction& instruction, Frame& frame) {
  host_ops::kHostVersions[static_cast<std::size_t>(instruction.op)].run(
      {instruction, frame, *this});
}

std::vector<float> tapped_values(const Instruction& instruction, const Tap& tap,
                                 const Frame& frame) {
  const std::size_t rows = frame.rows_of(instruction);
  const std::size_t cols = tap.values.cols;
  if (tap.op != OpKind::kQuantize) {
    const float* values = frame.at<float>(tap.values, instruction.group);
    return {values, values + rows * cols};
  }
  const InputFormat& format = instruction.attributes.input;
  const auto* codes = frame.at<std::int8_t>(instruction.outputs[0], instruction.group);
  const auto* multipliers = frame.at<std::int32_t>(instruction.outputs[1], instruction.group);
  const auto* scales = frame.at<float>(instruction.outputs[2], instruction.group);
  std::vector<float> values(rows * cols);
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t k = 0; k < cols; ++k) {
      std::int32_t code = 0;
      for (std::size_t plane = 0; plane < format.planes(); ++plane)
        code = 256 * code + codes[(plane * rows + row) * round_up(cols, kColStep) + k];
      const std::int32_t multiplier =
          multipliers[row * instruction.outputs[1].cols + k / contract::kActivationGroup];
      values[row * cols + k] =
          static_cast<float>((code - format.zero_point) * multiplier) * scales[row];
    }
  }
  return values;
}

}  // namespace plangate
