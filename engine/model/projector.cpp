// SPDX-License-Identifier: Apache-2.0
#include "engine/model/projector.h"

#include <algorithm>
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

Projection::Projection(const Runtime& runtime, int layer, Role of_role)
    : role(of_role), matrices(runtime.weights.matrices(layer, role)) {
  for (const Weight* matrix : matrices)
    biases.push_back(runtime.weights.find(bias_name(matrix->spec.name)));
  for (const Fusion& fusion : runtime.plan.layers[layer].launches) {
    if (fusion.role != role) continue;
    launches.push_back({fusion.op, {}});
    for (const std::string& name : fusion.tensors) {
      launches.back().matrices.push_back(std::ranges::find(matrices, &runtime.weights.at(name)) -
                                         matrices.begin());
    }
  }
}

void Projector::project(const Projection& projection, const float* x,
                        std::initializer_list<float*> outs) {
  const Role role = projection.role;
  const std::size_t cols = projection.matrices.front()->view.layout.cols;
  const auto out = [&](std::size_t i) { return outs.begin()[i]; };
  ops_.clear();
  op_bytes_.clear();
  for (const Projection::Launch& launch : projection.launches) {
    std::size_t bytes = 0;
    if (launch.op == OpKind::kGemv) {
      if (ops_.empty()) quantize(role, x, cols);
      ops_.push_back(product(OpKind::kGemv, role, cols));
      for (const std::size_t i : launch.matrices)
        bytes += add_matrix(ops_.back().gemv, *projection.matrices[i], out(i));
      op_bytes_.push_back(bytes);
    } else {
      const Runtime::Timed timed(runtime_, role, OpKind::kFloatGemv);
      for (const std::size_t i : launch.matrices) {
        float_gemv(*projection.matrices[i], x, out(i));
        bytes += projection.matrices[i]->view.layout.bytes();
      }
      runtime_.count_host_launch(role, OpKind::kFloatGemv, bytes);
    }
  }
  runtime_.submit(runtime_.target, role, ops_, op_bytes_);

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
  std::size_t host_bytes = 0;
  if (is_quantised(layout.format.kind)) {
    // The host's lm_head is the target's gemv, and then a search.
    quantize(Role::kHead, x, layout.cols);
    pg_op op = product(on_target ? OpKind::kLmHead : OpKind::kGemv, Role::kHead, layout.cols);
    const std::size_t bytes = add_matrix(op.gemv, head, has_logits ? logits : nullptr);
    op.gemv.best = on_target ? best : nullptr;
    runtime_.submit(runtime_.target, Role::kHead, {&op, 1}, {&bytes, 1});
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

void Projector::quantize(Role role, const float* x, std::size_t cols) {
  const std::size_t rows = runtime_.rows;
  const std::size_t padded = round_up(cols, kColStep);
  const std::size_t groups = ceil_div(cols, contract::kActivationGroup);
  std::int8_t* codes = codes_.reserve(rows * padded);
  std::int32_t* multipliers = multipliers_.reserve(rows * groups);
  float* scales = scales_.reserve(rows);
  runtime_.for_rows(role, OpKind::kQuantize, cols, [&](std::size_t row) {
    scales[row] = runtime_.kernels.quantize(x + row * cols, cols, codes + row * padded,
                                            multipliers + row * groups);
  });
  if (!runtime_.observer) return;
  std::vector<float> rounded;
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t k = 0; k < cols; ++k) {
      const std::int32_t steps =
          codes[row * padded + k] * multipliers[row * groups + k / contract::kActivationGroup];
      rounded.push_back(static_cast<float>(steps) * scales[row]);
    }
  }
  runtime_.trace(role, OpKind::kQuantize, "", rounded.data(), cols);
}

pg_op Projector::product(OpKind op, Role role, std::size_t cols) const {
  pg_op launch = runtime_.make(op, role);
  launch.gemv.cols = cols;
  launch.gemv.codes = codes_.data();
  launch.gemv.multipliers = multipliers_.data();
  launch.gemv.scales = scales_.data();
  return launch;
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
