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
  [[nodiscard]] const T* in(std::size_t i, std::size_t row = 0) const {
    return reinterpret_cast<const T*>(bound.inputs[i]) + row * instruction.inputs[i].cols;
  }
  template <class T = float>
  [[nodiscard]] T* out(std::size_t i, std::size_t row = 0) const {
    return reinterpret_cast<T*>(bound.outputs[i]) + row * instruction.outputs[i].cols;
  }
  [[nodiscard]] const MatrixView& weight(std::size_t i = 0) const { return *bound.weights[i]; }
  [[nodiscard]] const float* floats(std::size_t i = 0) const { return weight(i).floats().data(); }
  // Calls body(row) for each row, on the pool if rows of that many elements make it worthwhile.
  void for_rows(std::size_t elements, const auto& body) const {
    constexpr std::size_t kParallelElements = 16384;
    if (rows * elements >= kParallelElements)
      return host.pool.for_each(rows, [&](std::size_t row, std::size_t /*thread*/) { body(row); });
    for (std::size_t row = 0; row < rows; ++row) body(row);
  }
  void for_rows(const auto& body) const { for_rows(cols, body); }

  const Bound& bound;
  HostOps& host;
  const pg_instruction& instruction = bound.instruction;
  const pg_arguments& arguments = bound.arguments;
  const HostKernels& kernels = host.kernels;
  std::size_t rows = bound.rows;
  std::size_t cols = instruction.outputs[0].cols;
};

void embed(const Call& call) {
  call.host.pool.for_each(call.rows, [&](std::size_t row, std::size_t thread) {
    get_floats(call.weight(), call.arguments.tokens[row], {call.out(0, row), call.cols},
               call.host.decoded[thread]);
  });
}

// Of each run of as many elements as there are gains.
void rms_norm(const Call& call) {
  const std::span<const float> gains = call.weight().floats();
  call.for_rows([&](std::size_t row) {
    for (std::size_t at = 0; at < call.cols; at += gains.size())
      call.kernels.rms_norm(call.in(0, row) + at, gains.data(), call.instruction.constant,
                            call.out(0, row) + at, gains.size());
  });
}

// The codes are [planes][rows][padded].
void quantize(const Call& call) {
  const InputFormat format = input_format(call.instruction);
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
  for (std::size_t i = 0; i < call.instruction.weight_count; ++i) {
    const MatrixView& matrix = call.weight(i);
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
    const float* update = call.instruction.weight_count == 0 ? call.in(1, row) : call.floats();
    call.kernels.add(call.in(0, row), update, call.out(0, row), call.cols);
  });
}

void rope(const Call& call) {
  const std::span<const float> frequencies = call.weight().floats();
  const std::size_t pairs = frequencies.size();
  float* angles = call.host.angles.reserve(call.rows * 2 * pairs);
  const std::pair wanted{frequencies.data(), call.instruction.constant};
  if (std::exchange(call.host.angles_of, wanted) != wanted) {
    call.for_rows(2 * pairs, [&](std::size_t row) {
      float* cosines = angles + row * 2 * pairs;
      rope_angles(call.arguments.positions[row], frequencies, call.instruction.constant, cosines,
                  cosines + pairs);
    });
  }
  call.for_rows([&](std::size_t row) {
    const float* cosines = angles + row * 2 * pairs;
    for (std::size_t at = 0; at < call.cols; at += call.instruction.block)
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
  const float* signs = call.instruction.weight_count == 0 ? nullptr : call.floats();
  call.for_rows([&](std::size_t row) {
    float* out = call.out(0, row);
    if (signs != nullptr && call.instruction.signs_last == 0)
      call.kernels.multiply(call.in(0, row), signs, out, call.cols);
    call.kernels.hadamard(out, call.cols, call.instruction.block);
    if (call.instruction.signs_last != 0) call.kernels.multiply(out, signs, out, call.cols);
  });
}

void mix(const Call& call) {
  const std::size_t choices = call.instruction.inputs[0].cols;
  const std::size_t stride = call.instruction.inputs[2].group_stride / sizeof(float);
  const auto result_of = [&](std::size_t expert, std::size_t row) {
    if (expert + 1 == call.arguments.group_count) return call.in(3, row);
    const std::span<const std::uint32_t> members = members_of(call.arguments, expert);
    return call.in(2, std::ranges::lower_bound(members, row) - members.begin()) +
           call.arguments.group_starts[expert] * stride;
  };
  call.for_rows(choices * call.cols, [&](std::size_t row) {
    std::fill_n(call.out(0, row), call.cols, 0.0F);
    for (std::size_t i = 0; i < choices; ++i)
      call.kernels.accumulate(call.in(1, row)[i],
                              result_of(static_cast<std::size_t>(call.in(0, row)[i]), row),
                              call.out(0, row), call.cols);
  });
}

// The inputs are equally wide. A group takes its own rows from them.
void gather(const Call& call) {
  const std::size_t run = call.instruction.block;
  const std::size_t each = call.instruction.inputs[0].cols / run;
  const std::span runs(reinterpret_cast<const std::uint32_t*>(call.bound.table),
                       call.instruction.table.cols);
  call.for_rows([&](std::size_t row) {
    const std::size_t from =
        call.instruction.group < 0 ? row : members_of(call.arguments, call.instruction.group)[row];
    float* out = call.out(0, row);
    for (const std::size_t chosen : runs)
      out = std::copy_n(call.in(chosen / each, from) + chosen % each * run, run, out);
  });
}

void rescale(const Call& call) {
  const PlaneSums sums = plane_sums(
      input_format(call.instruction), call.weight(),
      {reinterpret_cast<const std::int64_t*>(call.bound.table), call.instruction.table.cols},
      call.in<std::int64_t>(0), call.rows);
  call.for_rows([&](std::size_t row) {
    from_planes(call.kernels, sums, row, *call.in(1, row), call.out(0, row));
  });
}

void layer_norm(const Call& call) {
  call.for_rows([&](std::size_t row) {
    call.kernels.layer_norm(call.in(0, row), call.floats(0), call.floats(1),
                            call.instruction.constant, call.out(0, row), call.cols);
  });
}

void scale(const Call& call) {
  call.for_rows([&](std::size_t row) {
    call.kernels.scale(call.in(0, row), call.instruction.constant, call.out(0, row), call.cols);
  });
}

void activate(const Call& call) {
  const bool gated = call.instruction.input_count == 2;
  call.for_rows([&](std::size_t row) {
    call.kernels.activate(static_cast<Nonlinearity>(call.instruction.activation), call.in(0, row),
                          gated ? call.in(1, row) : nullptr, call.out(0, row), call.cols);
  });
}

void add_position(const Call& call) {
  call.for_rows([&](std::size_t row) {
    const float* learned = call.floats() + call.arguments.positions[row] * call.cols;
    call.kernels.add(call.in(0, row), learned, call.out(0, row), call.cols);
  });
}

struct HostVersion {
  OpKind op;
  void (*run)(const Call&);  // Null for the ops that are always launches, and for route.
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
    HostVersion{OpKind::kRoute, nullptr},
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

void HostOps::run(const Bound& bound) {
  host_ops::kHostVersions[bound.instruction.op].run({bound, *this});
}

// A shared expert is the last of each row, and is numbered after the others.
std::span<const std::uint32_t> HostOps::route(const Bound& bound, const Routing& rule) {
  const host_ops::Call call{bound, *this};
  float* scratch = floats.reserve(call.rows * rule.experts);
  std::uint32_t* all = chosen.reserve(call.rows * rule.active);
  call.for_rows(rule.experts, [&](std::size_t row) {
    std::uint32_t* own = all + row * rule.active;
    kernels.route(call.in(0, row), rule, scratch + row * rule.experts, own, call.out(1, row));
    std::copy_n(own, rule.active, call.out(0, row));
    if (call.cols == rule.active) return;
    const float one = 1;
    call.out(0, row)[rule.active] = static_cast<float>(rule.experts);
    kernels.sigmoid_gate(call.in(1, row), &one, call.out(1, row) + rule.active, 1);
  });
  return {all, call.rows * rule.active};
}

std::vector<float> tapped_values(const Bound& bound, std::size_t output) {
  const pg_instruction& instruction = bound.instruction;
  const std::size_t rows = bound.rows;
  const std::size_t cols = instruction.outputs[output].cols;
  if (instruction.op != PG_DO_QUANTIZE) {
    const auto* values = reinterpret_cast<const float*>(bound.outputs[output]);
    return {values, values + rows * cols};
  }
  const InputFormat format = input_format(instruction);
  const auto* codes = reinterpret_cast<const std::int8_t*>(bound.outputs[0]);
  const auto* multipliers = reinterpret_cast<const std::int32_t*>(bound.outputs[1]);
  const auto* scales = reinterpret_cast<const float*>(bound.outputs[2]);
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
