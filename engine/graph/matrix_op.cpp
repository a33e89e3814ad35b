// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/matrix_op.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "engine/container/tiles.h"
#include "engine/host/planes.h"
#include "engine/target/op.h"

namespace plangate::graph {

namespace {

// A first layer's runs are so short that a call to memcpy would cost more than the copy.
template <class T>
T* copy_run(const T* from, std::size_t count, T* to) {
  constexpr std::size_t kPiece = 16 / sizeof(T);
  if (count < kPiece || count > 2 * kPiece) return std::copy_n(from, count, to);
  std::memcpy(to, from, 16);
  std::memcpy(to + count - kPiece, from + count - kPiece, 16);
  return to + count;
}

}  // namespace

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
    // In locals, since the compiler must assume that a store of bytes changes any member.
    const std::size_t run = window.kernel[1] * channels;
    const std::size_t taps = window.kernel[0];
    const auto step = static_cast<std::int64_t>(window.dilation[0]);
    std::int64_t y = window.place(0, line % to[1], 0);
    for (std::size_t ky = 0; ky < taps; ++ky, y += step) {
      const bool inside = y >= 0 && y < height;
      if (inside && in_one_run) {
        patch = copy_run(image + (y * width + left) * channels, run, patch);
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
  std::size_t padded_cols = round_up(cols, kColStep);
  std::size_t groups = ceil_div(cols, contract::kActivationGroup);
  std::size_t whole_stride = round_up(elements(from), kColStep);  // Between the input's planes.
  // With one plane and no zero point, gemv's own float is the contract's.
  bool exact = matrix.input.planes() == 2 || matrix.input.zero_point != 0;
};

struct MatrixOps::Launch {
  std::size_t first = 0;
  std::size_t rows = 0;
  float* scales = nullptr;
  PlaneSums sums{};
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
  is_quantised(job.matrix.view.layout.format.kind) ? on_target(job) : in_floats(job);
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
  const std::size_t stride = job.whole_stride;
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

// One launch's outputs are delivered in the same tasks that gather the next one's inputs.
void MatrixOps::on_target(const Job& job) {
  const InputFormat& format = job.matrix.input;
  const std::size_t most = std::min(max_rows_, job.rows);
  codes_.reserve(format.planes() * most * job.padded_cols);
  patches_.reserve(format.is_static() ? 0 : most * job.cols);
  sums_.reserve(job.exact ? format.planes() * most * job.outputs : 0);
  std::fill_n(multipliers_.reserve(most * job.groups), most * job.groups, 1);
  std::fill_n(scales_.reserve(2 * most), 2 * most, format.is_static() ? quantize_whole(job) : 0);
  const std::size_t row_cost = job.outputs + (format.is_static() ? job.cols / 4 : job.cols);
  Launch done;
  for (std::size_t first = 0; first < job.rows + most; first += most) {
    Launch next{first, std::min(most, job.rows - std::min(first, job.rows)),
                scales_.data() + first / most % 2 * most};
    host_.in_runs(std::max(done.rows, next.rows), row_cost,
                  [&](std::size_t begin, std::size_t end) {
                    if (begin < done.rows) deliver(job, done, begin, std::min(end, done.rows));
                    gather_codes(job, next, begin, std::min(end, next.rows));
                  });
    if (next.rows == 0) return;
    submit(job, next);
    next.sums = plane_sums(format, job.matrix.view, job.matrix.zero_point_sums, sums_.data(),
                           job.exact ? next.rows : 0);
    done = next;
  }
}

void MatrixOps::gather_codes(const Job& job, const Launch& launch, std::size_t begin,
                             std::size_t end) {
  const InputFormat& format = job.matrix.input;
  const std::size_t plane_stride = launch.rows * job.padded_cols;
  for (std::size_t row = begin; row < end; ++row) {
    std::int8_t* codes = codes_.data() + row * job.padded_cols;
    if (!format.is_static()) {
      float* patch = patches_.data() + row * job.cols;
      job.gather(job.in[0], launch.first + row, 0.0F, patch);
      launch.scales[row] =
          format.is_default()
              ? host_.kernels.quantize(patch, job.cols, codes,
                                       multipliers_.data() + row * job.groups)
              : to_planes(host_.kernels, format, {patch, job.cols}, codes, plane_stride);
      continue;
    }
    for (std::size_t plane = 0; plane < format.planes(); ++plane, codes += plane_stride) {
      job.gather(whole_.data() + plane * job.whole_stride, launch.first + row,
                 static_cast<std::int8_t>(format.zero_point), codes);
      std::fill(codes + job.cols, codes + job.padded_cols, 0);
    }
  }
}

void MatrixOps::submit(const Job& job, const Launch& launch) {
  const std::size_t planes = job.matrix.input.planes();
  const std::size_t rows = launch.rows;
  std::array<pg_op, 2> ops{};
  std::array<pg_receipt, 2> receipts{};
  for (std::size_t plane = 0; plane < planes; ++plane) {
    ops.at(plane) = make_op(
        OpKind::kGemv, rows,
        rows <= kMaxDecodeRows ? plangate::Component::kDecode : plangate::Component::kPrefill,
        Role::kFfnIn, static_cast<int>(&job.node - component_.nodes.data()));
    ops.at(plane).gemv = {
        .cols = static_cast<std::uint32_t>(job.cols),
        .matrix_count = 1,
        .exact = job.exact ? 1U : 0U,
        .outputs = {static_cast<std::uint32_t>(job.outputs)},
        .matrices = {job.matrix.handle.get()},
        .codes = codes_.data() + plane * rows * job.padded_cols,
        .multipliers = multipliers_.data(),
        .scales = launch.scales,
        .out = {job.exact ? static_cast<void*>(sums_.data() + plane * rows * job.outputs)
                          : job.out + launch.first * job.outputs}};
  }
  target_.submit(std::span(ops).first(planes), std::span(receipts).first(planes));
  for (const pg_receipt& receipt : std::span(receipts).first(planes)) {
    if (receipt.fell_back == 0)
      counts += {1, rows, job.matrix.view.layout.bytes(), receipt.kernel_rows};
  }
}

void MatrixOps::deliver(const Job& job, const Launch& launch, std::size_t begin,
                        std::size_t end) const {
  for (std::size_t row = begin; job.exact && row < end; ++row)
    from_planes(host_.kernels, launch.sums, row, launch.scales[row],
                job.out + (launch.first + row) * job.outputs);
  finish(job, launch.first + begin, launch.first + end);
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
