// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/matrix_op.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>

#include "engine/container/tiles.h"
#include "engine/model/planes.h"
#include "engine/target/op.h"

namespace plangate::graph {

struct MatrixOps::Job {
  // Writes the inputs of one row: for a convolution, [kernel rows][kernel columns][channels].
  template <class T>
  void gather(const T* x, std::size_t row, T padding, T* patch) const {
    if (!node.window) return static_cast<void>(std::copy_n(x + row * cols, cols, patch));
    const Window& window = *node.window;
    const auto height = static_cast<std::int64_t>(from[1]);
    const auto width = static_cast<std::int64_t>(from[2]);
    const std::size_t channels = from[3];
    const std::size_t column = row % to[2];
    const std::size_t line = row / to[2];
    const std::int64_t left = window.place(1, column, 0);
    const bool in_one_run = window.dilation[1] == 1 && left >= 0 &&
                            window.place(1, column, window.kernel[1] - 1) < width;
    const T* image = x + line / to[1] * from[1] * from[2] * channels;
    for (std::size_t ky = 0; ky < window.kernel[0]; ++ky) {
      const std::int64_t y = window.place(0, line % to[1], ky);
      const bool inside = y >= 0 && y < height;
      if (inside && in_one_run) {
        patch =
            std::copy_n(image + (y * width + left) * channels, window.kernel[1] * channels, patch);
        continue;
      }
      for (std::size_t kx = 0; kx < window.kernel[1]; ++kx) {
        const std::int64_t at = window.place(1, column, kx);
        patch = inside && at >= 0 && at < width
                    ? std::copy_n(image + (y * width + at) * channels, channels, patch)
                    : std::fill_n(patch, channels, padding);
      }
    }
  }

  const Node& node;
  const Matrix& matrix;
  const Shape& from;
  const Shape& to;
  std::span<const float* const> in;
  float* out;
  std::size_t cols = matrix.view.layout.cols;
  std::size_t outputs = matrix.view.layout.rows;
  std::size_t rows = elements(to) / outputs;
};

MatrixOps::MatrixOps(const Component& component, const HostOps& host, Target& target,
                     std::size_t max_rows)
    : component_(component), host_(host), target_(target), max_rows_(max_rows) {
  std::map<const Container*, std::vector<std::size_t>> resident;
  std::size_t bytes = 0;
  for (std::size_t id = 0; id < component.values.size(); ++id) {
    const Value& value = component.values[id];
    if (!value.is_matrix) continue;
    Matrix& matrix = matrices_[id];
    if (value.stored == nullptr) {
      const Layout layout{{Kind::kF32}, value.shape[0], value.shape[1]};
      matrix.encoded = encode_floats(layout, *value.data);
      matrix.view = {layout, matrix.encoded.data()};
      continue;
    }
    matrix.view = value.stored->view();
    matrix.input = value.stored->info.input;
    if (!value.is_quantised()) continue;
    const Layout& layout = matrix.view.layout;
    if (!target.serves(layout.format.kind))
      refuse(Reason::kKernelMissing,
             fmt::format("the plan has {} as {}, for which target {} has no gemv", value.name,
                         name_of(layout.format.kind), target.name()),
             "choose another scheme, or a target that has that kind");
    check_limit(target, "max_rows", max_rows, target.caps().max_rows,
                fmt::format("give --max-rows {}", target.caps().max_rows));
    check_limit(target, "max_inputs", layout.cols, target.caps().max_inputs,
                "use a target that takes " + value.name);
    check_limit(target, "max_outputs", layout.rows, target.caps().max_outputs,
                "use a target that takes " + value.name);
    matrix.zero_point_sums = zero_point_sums(matrix.input, matrix.view);
    resident[value.container.get()].push_back(id);
    bytes += layout.bytes();
  }
  check_limit(target, "max_resident_bytes", bytes, target.caps().max_resident_bytes,
              "use a narrower scheme");
  for (const auto& [container, ids] : resident) {
    const std::uint8_t* base = container->file().bytes().data();
    std::vector<pg_tensor> tensors;
    for (const std::size_t id : ids)
      tensors.push_back(describe_tensor(component.values[id].name.c_str(),
                                        matrices_[id].view.layout, matrices_[id].view.data - base));
    std::vector<Owned> handles =
        load_tensors(target, base, container->file().descriptor(), tensors);
    for (std::size_t i = 0; i < ids.size(); ++i) matrices_[ids[i]].handle = std::move(handles[i]);
  }
}

void MatrixOps::run(const Node& node, std::span<const float* const> in, float* out) {
  const Job job{node,
                matrices_.at(node.inputs[1]),
                component_.shape(node.inputs[0]),
                component_.shape(node.output),
                in,
                out};
  if (!is_quantised(job.matrix.view.layout.format.kind)) return in_floats(job);
  const float scale = job.matrix.input.is_static() ? quantize_whole(job) : 0;
  for (std::size_t first = 0; first < job.rows; first += max_rows_)
    on_target(job, first, std::min(max_rows_, job.rows - first), scale);
}

void MatrixOps::in_floats(const Job& job) {
  constexpr std::size_t kRowsAtOnce = 96;
  const Layout& layout = job.matrix.view.layout;
  float* patches = patches_.reserve(kRowsAtOnce * job.cols);
  for (std::size_t first = 0; first < job.rows; first += kRowsAtOnce) {
    const std::size_t rows = std::min(kRowsAtOnce, job.rows - first);
    host_.in_runs(rows, job.cols, [&](std::size_t begin, std::size_t end) {
      for (std::size_t row = begin; row < end; ++row)
        job.gather(job.in[0], first + row, 0.0F, patches + row * job.cols);
    });
    host_.pool.for_each(layout.panels(), [&](std::size_t panel, std::size_t /*thread*/) {
      const std::size_t output = panel * kPanelRows;
      host_.kernels.float_panel({layout.format.kind,
                                 job.matrix.view.data + panel * layout.panel_bytes(), job.cols,
                                 patches, rows, job.out + first * job.outputs + output, job.outputs,
                                 std::min(kPanelRows, job.outputs - output)});
    });
    host_.in_runs(rows, job.outputs, [&](std::size_t begin, std::size_t end) {
      finish(job, first + begin, first + end);
    });
  }
}

float MatrixOps::quantize_whole(const Job& job) {
  const std::size_t count = elements(job.from);
  const std::size_t stride = round_up(count, kColStep);
  std::int8_t* codes = whole_.reserve(2 * stride);
  std::atomic<bool> finite = true;
  host_.in_runs(stride / kColStep, kColStep, [&](std::size_t begin, std::size_t end) {
    const std::size_t first = begin * kColStep;
    if (std::isnan(to_planes(host_.kernels, job.matrix.input,
                             {job.in[0] + first, std::min(count, end * kColStep) - first},
                             codes + first, stride)))
      finite = false;
  });
  return finite ? job.matrix.input.scale : std::numeric_limits<float>::quiet_NaN();
}

void MatrixOps::on_target(const Job& job, std::size_t first, std::size_t rows, float static_scale) {
  const Matrix& matrix = job.matrix;
  const InputFormat& format = matrix.input;
  const std::size_t padded = round_up(job.cols, kColStep);
  const std::size_t groups = ceil_div(job.cols, contract::kActivationGroup);
  const std::size_t whole_stride = round_up(elements(job.from), kColStep);
  std::int8_t* codes = codes_.reserve(format.planes() * rows * padded);
  std::int32_t* multipliers = multipliers_.reserve(rows * groups);
  float* scales = scales_.reserve(rows);
  float* patches = patches_.reserve(format.is_static() ? 0 : rows * job.cols);
  std::fill_n(multipliers, rows * groups, 1);
  std::fill_n(scales, rows, static_scale);
  host_.in_runs(
      rows, format.is_static() ? ceil_div(job.cols, 4) : job.cols,
      [&](std::size_t begin, std::size_t end) {
        for (std::size_t row = begin; row < end; ++row) {
          std::int8_t* own = codes + row * padded;
          for (std::size_t plane = 0; format.is_static() && plane < format.planes();
               ++plane, own += rows * padded) {
            job.gather(whole_.data() + plane * whole_stride, first + row,
                       static_cast<std::int8_t>(format.zero_point), own);
            std::fill(own + job.cols, own + padded, 0);
          }
          if (format.is_static()) continue;
          float* patch = patches + row * job.cols;
          job.gather(job.in[0], first + row, 0.0F, patch);
          scales[row] =
              format.is_default()
                  ? host_.kernels.quantize(patch, job.cols, own, multipliers + row * groups)
                  : to_planes(host_.kernels, format, {patch, job.cols}, own, rows * padded);
        }
      });

  // With one plane and no zero point, gemv's own float is the contract's.
  const bool exact = format.planes() == 2 || format.zero_point != 0;
  std::int64_t* sums = sums_.reserve(exact ? format.planes() * rows * job.outputs : 0);
  std::array<pg_op, 2> ops{};
  std::array<pg_receipt, 2> receipts{};
  for (std::size_t plane = 0; plane < format.planes(); ++plane) {
    ops.at(plane) = make_op(
        OpKind::kGemv, rows,
        rows <= kMaxDecodeRows ? plangate::Component::kDecode : plangate::Component::kPrefill,
        Role::kFfnIn, static_cast<int>(&job.node - component_.nodes.data()));
    ops.at(plane).gemv = {.cols = static_cast<std::uint32_t>(job.cols),
                          .matrix_count = 1,
                          .exact = exact ? 1U : 0U,
                          .outputs = {static_cast<std::uint32_t>(job.outputs)},
                          .matrices = {matrix.handle.get()},
                          .codes = codes + plane * rows * padded,
                          .multipliers = multipliers,
                          .scales = scales,
                          .out = {exact ? static_cast<void*>(sums + plane * rows * job.outputs)
                                        : job.out + first * job.outputs}};
  }
  target_.submit(std::span(ops).first(format.planes()), std::span(receipts).first(format.planes()));
  for (const pg_receipt& receipt : std::span(receipts).first(format.planes())) {
    if (receipt.fell_back == 0)
      counts += {1, rows, matrix.view.layout.bytes(), receipt.kernel_rows};
  }
  host_.in_runs(rows, job.outputs, [&](std::size_t begin, std::size_t end) {
    for (std::size_t row = begin; exact && row < end; ++row)
      from_planes(host_.kernels, format, matrix.view, matrix.zero_point_sums,
                  sums + row * job.outputs, rows * job.outputs, scales[row],
                  job.out + (first + row) * job.outputs);
    finish(job, first + begin, first + end);
  });
}

void MatrixOps::finish(const Job& job, std::size_t first, std::size_t end) const {
  float* out = job.out + first * job.outputs;
  const std::size_t count = (end - first) * job.outputs;
  for (std::size_t at = 0; at < count; at += job.outputs)
    host_.kernels.add(out + at, job.in[2], out + at, job.outputs);
  if (job.in.size() > 3) host_.kernels.add(out, job.in[3] + first * job.outputs, out, count);
  host_.unary(job.node.fn, out, out, count);
}

}  // namespace plangate::graph
