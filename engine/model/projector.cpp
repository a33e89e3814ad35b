// SPDX-License-Identifier: Apache-2.0
#include "engine/model/projector.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

namespace plangate {
namespace {

// Gives the bytes that the matrix adds to the launch.
std::size_t add_matrix(pg_gemv& op, const Weight& matrix, float* out) {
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
  std::array<std::optional<pg_op>, 2> quantised;
  for (const Projection::Launch& launch : projection.launches) {
    const Weight& first = *projection.matrices[launch.matrices.front()];
    const std::size_t basis = first.signs != nullptr ? 1 : 0;
    if (floats[basis] == nullptr) floats[basis] = rotate(role, first, x);
    std::size_t bytes = 0;
    if (launch.op == OpKind::kGemv) {
      if (!quantised[basis]) quantised[basis] = quantize(OpKind::kGemv, role, first, floats[basis]);
      ops_.push_back(*quantised[basis]);
      for (const std::size_t i : launch.matrices)
        bytes += add_matrix(ops_.back().gemv, *projection.matrices[i], outs.begin()[i]);
      op_bytes_.push_back(bytes);
    } else {
      const Runtime::Timed timed(runtime_, role, OpKind::kFloatGemv);
      for (const std::size_t i : launch.matrices) {
        float_gemv(*projection.matrices[i], floats[basis], outs.begin()[i]);
        bytes += projection.matrices[i]->view.layout.bytes();
      }
      runtime_.count_host_launch(role, OpKind::kFloatGemv, bytes);
    }
  }
}

void Projector::submit(Role role) {
  runtime_.submit(runtime_.target, role, ops_, op_bytes_);
  discard();
}

void Projector::discard() {
  ops_.clear();
  op_bytes_.clear();
  inputs_in_use_ = 0;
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
      runtime_.kernels.add(out(i) + row * width, bias->floats(), out(i) + row * width, width);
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
  std::int8_t* codes = input.codes.reserve(runtime_.rows * padded);
  std::int32_t* multipliers = input.multipliers.reserve(runtime_.rows * groups);
  float* scales = input.scales.reserve(runtime_.rows);
  runtime_.for_rows(role, OpKind::kQuantize, cols, [&](std::size_t row) {
    scales[row] = runtime_.kernels.quantize(x + row * cols, cols, codes + row * padded,
                                            multipliers + row * groups);
  });
  pg_op launch = runtime_.make(op, role);
  launch.gemv.cols = cols;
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
      const std::int32_t steps = input.codes[row * padded + k] *
                                 input.multipliers[row * groups + k / contract::kActivationGroup];
      rounded.push_back(static_cast<float>(steps) * input.scales[row]);
    }
  }
  runtime_.trace(role, OpKind::kQuantize, matrix.signs != nullptr ? "rotated" : "", rounded.data(),
                 input.cols);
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
