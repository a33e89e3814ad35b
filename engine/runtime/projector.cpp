// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/projector.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "engine/host/planes.h"

namespace plangate {
namespace {

// Gives the bytes that the matrix adds to the launch.
std::size_t add_matrix(pg_gemv& op, const Weight& matrix, void* out) {
  const std::size_t slot = op.matrix_count++;
  op.matrices[slot] = matrix.handle;
  op.outputs[slot] = matrix.view.layout.rows;
  op.out[slot] = out;
  return matrix.view.layout.bytes();
}

}  // namespace

Projection::Projection(const Runtime& runtime, int layer, Role of_role,
                       std::optional<std::size_t> expert)
    : role(of_role), matrices(runtime.weights.matrices(layer, role, expert)) {
  for (const Weight* matrix : matrices)
    biases.push_back(runtime.weights.find(bias_name(matrix->spec.name)));
  for (const Fusion& fusion : runtime.plan.layers[layer].launches) {
    if (std::ranges::none_of(matrices, [&](const Weight* matrix) {
          return matrix->spec.name == fusion.tensors.front();
        }))
      continue;
    launches.push_back({fusion.op, {}});
    for (const std::string& name : fusion.tensors) {
      launches.back().matrices.push_back(std::ranges::find(matrices, &runtime.weights.at(name)) -
                                         matrices.begin());
    }
  }
}

void Projector::project(const Projection& projection, const float* x,
                        std::initializer_list<float*> outs) {
  queue(projection, x, outs);
  submit(projection.role);
  finish(projection, outs);
}

void Projector::queue(const Projection& projection, const float* x,
                      std::initializer_list<float*> outs) {
  const Role role = projection.role;
  // As given, and rotated. Each is made when a launch first needs it.
  std::array<const float*, 2> floats{x, nullptr};
  std::array<std::optional<InputFormat>, 2> formats;
  std::array<pg_op, 2> quantised{};
  for (const Projection::Launch& launch : projection.launches) {
    const std::size_t count = launch.matrices.size();
    std::array<const Weight*, kMaxFusedMatrices> matrices{};
    std::array<float*, kMaxFusedMatrices> results{};
    for (std::size_t i = 0; i < count; ++i) {
      matrices[i] = &runtime_.in_pass(*projection.matrices[launch.matrices[i]]);
      results[i] = outs.begin()[launch.matrices[i]];
    }
    const Weight& first = *matrices[0];
    const std::size_t basis = first.signs != nullptr ? 1 : 0;
    if (floats[basis] == nullptr) floats[basis] = rotate(role, first, x);
    if (launch.op == OpKind::kGemv) {
      if (std::exchange(formats[basis], first.input) != first.input)
        quantised[basis] = quantize(OpKind::kGemv, role, first, floats[basis]);
      queue_gemv(quantised[basis], {matrices.data(), count}, results);
      continue;
    }
    const Runtime::Timed timed(runtime_, role, OpKind::kFloatGemv);
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < count; ++i) {
      float_gemv(*matrices[i], floats[basis], results[i]);
      bytes += matrices[i]->view.layout.bytes();
    }
    runtime_.count_host_launch(role, OpKind::kFloatGemv, bytes);
  }
}

void Projector::queue_gemv(const pg_op& input, std::span<const Weight* const> matrices,
                           std::span<float* const> outs) {
  const std::size_t rows = input.rows;
  const std::size_t planes = matrices.front()->input.planes();
  const std::size_t first_sums = sums_in_use_;
  for (std::size_t i = 0; input.gemv.exact != 0 && i < matrices.size(); ++i) {
    if (sums_in_use_ == sums_.size()) sums_.emplace_back();
    Sums& sums = sums_[sums_in_use_++];
    sums = {matrices[i], outs[i], rows, input.gemv.scales, std::move(sums.planes)};
    sums.planes.reserve(planes * rows * matrices[i]->view.layout.rows);
  }
  for (std::size_t plane = 0; plane < planes; ++plane) {
    pg_gemv& op = ops_.emplace_back(input).gemv;
    op.codes += plane * rows * round_up(op.cols, kColStep);
    std::size_t& bytes = op_bytes_.emplace_back(0);
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      void* out = outs[i];
      if (op.exact != 0)
        out = sums_[first_sums + i].planes.data() + plane * rows * matrices[i]->view.layout.rows;
      bytes += add_matrix(op, *matrices[i], out);
    }
  }
}

void Projector::submit(Role role) {
  runtime_.submit(runtime_.target, role, ops_, op_bytes_);
  for (const Sums& sums : std::span(sums_).first(sums_in_use_)) {
    const Runtime::Timed timed(runtime_, role, OpKind::kGemv);
    const Weight& matrix = *sums.matrix;
    const std::size_t width = matrix.view.layout.rows;
    const PlaneSums launch = plane_sums(matrix.input, matrix.view, matrix.zero_point_sums,
                                        sums.planes.data(), sums.rows);
    runtime_.pool.for_each(sums.rows, [&](std::size_t row, std::size_t /*thread*/) {
      from_planes(runtime_.kernels, launch, row, sums.scales[row], sums.out + row * width);
    });
  }
  discard();
}

void Projector::discard() {
  ops_.clear();
  op_bytes_.clear();
  inputs_in_use_ = 0;
  sums_in_use_ = 0;
}

void Projector::finish(const Projection& projection, std::initializer_list<float*> outs) {
  const Role role = projection.role;
  const auto out = [&](std::size_t i) { return outs.begin()[i]; };
  for (std::size_t i = 0; i < projection.matrices.size(); ++i) {
    const Weight& matrix = *projection.matrices[i];
    const std::size_t width = matrix.view.layout.rows;
    runtime_.trace(
        role, is_quantised(matrix.view.layout.format.kind) ? OpKind::kGemv : OpKind::kFloatGemv,
        matrix.spec.name, out(i), width);
    const Weight* bias = projection.biases[i];
    if (bias == nullptr) continue;
    runtime_.for_rows(role, OpKind::kAdd, width, [&](std::size_t row) {
      runtime_.kernels.add(out(i) + row * width, runtime_.in_pass(*bias).floats(),
                           out(i) + row * width, width);
    });
    runtime_.trace(role, OpKind::kAdd, bias->spec.name, out(i), width);
  }
}

void Projector::predict(const Weight& head, const float* x, float* logits, bool keep_logits,
                        Token* best) {
  const Layout& layout = head.view.layout;
  const bool on_target = &runtime_.executor(Role::kHead, OpKind::kLmHead) == &runtime_.target;
  const bool has_logits = keep_logits || !on_target || runtime_.observer;
  if (head.signs != nullptr) x = rotate(Role::kHead, head, x);
  std::size_t host_bytes = 0;
  if (is_quantised(layout.format.kind)) {
    // The host's lm_head is the target's gemv, and then a search.
    pg_gemv& op = ops_.emplace_back(quantize(on_target ? OpKind::kLmHead : OpKind::kGemv,
                                             Role::kHead, head, x))
                      .gemv;
    op_bytes_.push_back(add_matrix(op, head, has_logits ? logits : nullptr));
    op.best = on_target ? best : nullptr;
    submit(Role::kHead);
  } else {
    const Runtime::Timed timed(runtime_, Role::kHead, OpKind::kLmHead);
    float_gemv(head, x, logits);
    host_bytes = layout.bytes();
  }
  if (!on_target) {
    runtime_.for_rows(Role::kHead, OpKind::kLmHead, layout.rows, [&](std::size_t row) {
      best[row] = runtime_.kernels.argmax(logits + row * layout.rows, layout.rows);
    });
    runtime_.count_host_launch(Role::kHead, OpKind::kLmHead, host_bytes);
  }
  runtime_.trace(Role::kHead, OpKind::kLmHead, head.spec.name, logits, layout.rows);
}

const float* Projector::rotate(Role role, const Weight& matrix, const float* x) {
  const std::size_t cols = matrix.view.layout.cols;
  float* out = rotated_.reserve(runtime_.rows * cols);
  runtime_.for_rows(role, OpKind::kHadamard, cols, [&](std::size_t row) {
    runtime_.kernels.multiply(x + row * cols, matrix.signs, out + row * cols, cols);
    runtime_.kernels.hadamard(out + row * cols, cols, runtime_.plan.model.hadamard.block);
  });
  runtime_.trace(role, OpKind::kHadamard, "", out, cols);
  return out;
}

pg_op Projector::quantize(OpKind op, Role role, const Weight& matrix, const float* x) {
  const std::size_t cols = matrix.view.layout.cols;
  const std::size_t padded = round_up(cols, kColStep);
  const std::size_t groups = ceil_div(cols, contract::kActivationGroup);
  if (inputs_in_use_ == inputs_.size()) inputs_.emplace_back();
  Codes& input = inputs_[inputs_in_use_++];
  std::int8_t* codes = input.codes.reserve(matrix.input.planes() * runtime_.rows * padded);
  std::int32_t* multipliers = input.multipliers.reserve(runtime_.rows * groups);
  float* scales = input.scales.reserve(runtime_.rows);
  runtime_.for_rows(role, OpKind::kQuantize, cols, [&](std::size_t row) {
    if (matrix.input.is_default()) {
      scales[row] = runtime_.kernels.quantize(x + row * cols, cols, codes + row * padded,
                                              multipliers + row * groups);
    } else {
      std::fill_n(multipliers + row * groups, groups, 1);
      scales[row] = to_planes(runtime_.kernels, matrix.input, {x + row * cols, cols},
                              codes + row * padded, runtime_.rows * padded);
    }
  });
  pg_op launch = runtime_.make(op, role);
  launch.gemv.cols = cols;
  launch.gemv.exact = matrix.input.is_default() ? 0 : 1;
  launch.gemv.codes = codes;
  launch.gemv.multipliers = multipliers;
  launch.gemv.scales = scales;
  if (runtime_.observer) trace_codes(role, matrix, launch.gemv);
  return launch;
}

void Projector::trace_codes(Role role, const Weight& matrix, const pg_gemv& input) const {
  const std::size_t padded = round_up(input.cols, kColStep);
  const std::size_t groups = ceil_div(input.cols, contract::kActivationGroup);
  std::vector<float> rounded;
  for (std::size_t row = 0; row < runtime_.rows; ++row) {
    for (std::size_t k = 0; k < input.cols; ++k) {
      std::int32_t code = 0;
      for (std::size_t plane = 0; plane < matrix.input.planes(); ++plane)
        code = 256 * code + input.codes[(plane * runtime_.rows + row) * padded + k];
      const std::int32_t steps = (code - matrix.input.zero_point) *
                                 input.multipliers[row * groups + k / contract::kActivationGroup];
      rounded.push_back(static_cast<float>(steps) * input.scales[row]);
    }
  }
  std::string label = matrix.signs != nullptr ? "rotated" : "";
  if (!matrix.input.is_default())
    label += describe(matrix.input) +
             (matrix.spec.expert ? " expert " + std::to_string(*matrix.spec.expert) : "");
  runtime_.trace(role, OpKind::kQuantize, label, rounded.data(), input.cols);
}

void Projector::float_gemv(const Weight& matrix, const float* x, float* out) {
  const Layout& layout = matrix.view.layout;
  const std::size_t panel_bytes = layout.panel_bytes();
  runtime_.pool.for_each(layout.panels(), [&](std::size_t panel, std::size_t /*thread*/) {
    const std::size_t first = panel * kPanelRows;
    runtime_.kernels.float_panel({layout.format.kind, matrix.view.data + panel * panel_bytes,
                                  layout.cols, x, runtime_.rows, out + first, layout.rows,
                                  std::min(kPanelRows, layout.rows - first)});
  });
}

}  // namespace plangate
