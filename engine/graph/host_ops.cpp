// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/host_ops.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "engine/contract/contract.h"
#include "engine/graph/scalar.h"

namespace plangate::graph {
namespace {

constexpr std::size_t kPiece = 256;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr auto kGreater = [](float a, float b) { return a > b || std::isnan(a) ? a : b; };
constexpr auto kLesser = [](float a, float b) { return a < b || std::isnan(a) ? a : b; };

template <class Change>
void map(const float* x, float* out, std::size_t n, const Change& change) {
  for (std::size_t i = 0; i < n; ++i) out[i] = change(x[i]);
}

float lane_sum(const float* x, std::size_t n) {
  std::array<float, contract::kSumLanes> lanes{};
  std::size_t i = 0;
  for (; i + lanes.size() <= n; i += lanes.size()) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] += x[i + lane];
  }
  for (std::size_t lane = 0; i + lane < n; ++lane) lanes[lane] += x[i + lane];
  for (std::size_t half = lanes.size() / 2; half > 0; half /= 2) {
    for (std::size_t lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

// At most kPiece elements.
void erf_piece(const HostKernels& kernels, const float* x, float* out, std::size_t n) {
  std::array<float, kPiece> tails{};
  map(x, tails.data(), n, [](float value) { return -(value * value); });
  kernels.exponentials(tails.data(), tails.data(), n);
  for (std::size_t i = 0; i < n; ++i) {
    const float t = 1 / (1 + contract::kErfStep * std::abs(x[i]));
    float sum = 0;
    for (const float term : contract::kErfTerms) sum = (sum + term) * t;
    out[i] = std::copysign(1 - sum * tails[i], x[i]);
  }
}

// Strides of several inputs over one output, whose dimensions are merged where all allow it.
template <std::size_t N>
class Walk {
 public:
  using Offsets = std::array<std::int64_t, N>;

  Walk(const Shape& shape, const std::array<Strides, N>& strides) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) continue;
      Offsets own{};
      bool merges = !extents_.empty();
      for (std::size_t i = 0; i < N; ++i) {
        own[i] = strides[i][axis];
        merges = merges && strides_.back()[i] == own[i] * static_cast<std::int64_t>(shape[axis]);
      }
      if (merges) {
        extents_.back() *= shape[axis];
        strides_.back() = own;
      } else {
        extents_.push_back(shape[axis]);
        strides_.push_back(own);
      }
    }
    if (!extents_.empty()) return;
    extents_.push_back(1);
    strides_.emplace_back();
  }

  // Calls body(the inputs' offsets, their strides, the output's offset, elements) for each run.
  template <class Body>
  void run(const HostOps& ops, const Body& body) const {
    const std::size_t inner = extents_.back();
    ops.in_runs(elements(extents_), 1, [&](std::size_t first, std::size_t end) {
      for (std::size_t count = 0; first < end; first += count) {
        count = std::min(end - first, inner - first % inner);
        Offsets at{};
        for (std::size_t axis = extents_.size(), rest = first; axis-- > 0; rest /= extents_[axis]) {
          for (std::size_t i = 0; i < N; ++i)
            at[i] += static_cast<std::int64_t>(rest % extents_[axis]) * strides_[axis][i];
        }
        body(at, strides_.back(), first, static_cast<std::int64_t>(count));
      }
    });
  }

 private:
  Shape extents_;
  std::vector<Offsets> strides_;
};

class Call {
 public:
  Call(const HostOps& ops, const Component& component, const Node& node,
       std::span<const float* const> in, float* out)
      : ops_(ops),
        component_(component),
        node_(node),
        in_(in),
        out_(out),
        shape_(component.shape(node.output)) {}

  void run() const {
    switch (node_.op) {
      case Op::kUnary:
        return ops_.in_runs(elements(shape_), 1, [&](std::size_t first, std::size_t end) {
          ops_.unary(node_.fn, in_[0] + first, out_ + first, end - first);
        });
      case Op::kBinary:
        return binary();
      case Op::kInteger:
        return integer();
      case Op::kWhere:
        return where();
      case Op::kView:
        return view();
      case Op::kReshape:
        return static_cast<void>(std::copy_n(in_[0], elements(shape_), out_));
      case Op::kConcat:
        return concat();
      case Op::kGather:
        return gather();
      case Op::kMatMul:
        return matmul();
      case Op::kPool:
        return pool();
      case Op::kMatrix:
        throw std::logic_error("a matrix op is not a host op");
      default: {
        const std::size_t width = last_extent(shape_of(0));
        ops_.in_runs(elements(shape_of(0)) / width, width, [&](std::size_t first, std::size_t end) {
          for (std::size_t row = first; row < end; ++row) along_row(row, width);
        });
      }
    }
  }

 private:
  [[nodiscard]] const Shape& shape_of(std::size_t input) const {
    return component_.shape(node_.inputs[input]);
  }
  [[nodiscard]] Strides spread(std::size_t input) const {
    const Shape& own = shape_of(input);
    Strides strides = strides_of(own);
    for (std::size_t i = 0; i < own.size(); ++i) strides[i] = own[i] == 1 ? 0 : strides[i];
    strides.insert(strides.begin(), shape_.size() - own.size(), 0);
    return strides;
  }
  // Of the dimensions after the node's axis.
  [[nodiscard]] std::size_t inner_of(const Shape& shape) const {
    return static_cast<std::size_t>(strides_of(shape)[node_.axis]);
  }

  // A broadcast input's last stride is 0 or 1, and each case gets a loop that is vectorised.
  template <class Combine>
  void combine(const Combine& fn) const {
    Walk<2>(shape_, {spread(0), spread(1)})
        .run(ops_, [&](auto at, auto step, std::size_t first, std::int64_t n) {
          const float* a = in_[0] + at[0];
          const float* b = in_[1] + at[1];
          float* __restrict out = out_ + first;
          if (step[0] == 0) {
            for (std::int64_t i = 0; i < n; ++i) out[i] = fn(*a, b[i * step[1]]);
          } else if (step[1] == 0) {
            for (std::int64_t i = 0; i < n; ++i) out[i] = fn(a[i], *b);
          } else {
            for (std::int64_t i = 0; i < n; ++i) out[i] = fn(a[i], b[i]);
          }
        });
  }

  void binary() const {
    switch (node_.fn) {
      case Fn::kAdd:
        return combine(std::plus());
      case Fn::kSub:
        return combine(std::minus());
      case Fn::kMul:
        return combine(std::multiplies());
      case Fn::kDiv:
        return combine(std::divides());
      case Fn::kPow:
        return combine(power);
      case Fn::kMod:
        return combine([](float a, float b) { return std::fmod(a, b); });
      case Fn::kMax:
        return combine(kGreater);
      case Fn::kMin:
        return combine(kLesser);
      case Fn::kEqual:
        return combine(std::equal_to());
      case Fn::kLess:
        return combine(std::less());
      default:
        return combine(std::less_equal());
    }
  }

  void integer() const {
    std::array<Strides, 2 * kTerms> strides;
    for (std::size_t k = 0; k < strides.size(); ++k) strides.at(k) = spread(k);
    Walk(shape_, strides).run(ops_, [&](auto at, auto step, std::size_t first, std::int64_t n) {
      std::array<float, 2 * kTerms> terms{};
      for (std::int64_t i = 0; i < n; ++i) {
        for (std::size_t k = 0; k < terms.size(); ++k) terms.at(k) = in_[k][at[k] + i * step[k]];
        out_[first + i] = integer_term(node_.fn, node_.integer, terms);
      }
    });
  }

  void where() const {
    Walk<3>(shape_, {spread(0), spread(1), spread(2)})
        .run(ops_, [&](auto at, auto step, std::size_t first, std::int64_t n) {
          for (std::int64_t i = 0; i < n; ++i)
            out_[first + i] = in_[0][at[0] + i * step[0]] != 0 ? in_[1][at[1] + i * step[1]]
                                                               : in_[2][at[2] + i * step[2]];
        });
  }

  void view() const {
    Walk<1>(shape_, {node_.strides})
        .run(ops_, [&](auto at, auto step, std::size_t first, std::int64_t n) {
          const float* from = in_[0] + node_.offset + at[0];
          if (step[0] == 1) return static_cast<void>(std::copy_n(from, n, out_ + first));
          for (std::int64_t i = 0; i < n; ++i) out_[first + i] = from[i * step[0]];
        });
  }

  void concat() const {
    const std::size_t whole = inner_of(shape_) * shape_[node_.axis];
    for (std::size_t i = 0, at = 0; i < in_.size(); ++i) {
      const std::size_t size = inner_of(shape_) * shape_of(i)[node_.axis];
      for (std::size_t outer = 0; outer < elements(shape_) / whole; ++outer)
        std::copy_n(in_[i] + outer * size, size, out_ + outer * whole + at);
      at += size;
    }
  }

  void gather() const {
    const std::size_t inner = inner_of(shape_of(0));
    const std::size_t extent = shape_of(0)[node_.axis];
    const std::size_t count = elements(shape_of(1));
    for (std::size_t i = 0; i < elements(shape_) / inner; ++i) {
      const double given = in_[1][i % count];
      const double index = given < 0 ? given + static_cast<double>(extent) : given;
      if (!(index >= 0 && index < static_cast<double>(extent))) {
        refuse(Reason::kTokenOutOfRange,
               fmt::format("{} looks up {} in a table of {}", component_.values[node_.output].name,
                           given, extent),
               "give ids that the model has");
      }
      std::copy_n(in_[0] + (i / count * extent + static_cast<std::size_t>(index)) * inner, inner,
                  out_ + i * inner);
    }
  }

  void along_row(std::size_t row, std::size_t n) const {
    const float* x = in_[0] + row * n;
    if (node_.op == Op::kReduce) {
      out_[row] =
          node_.fn == Fn::kAdd ? lane_sum(x, n) : std::accumulate(x, x + n, -kInfinity, kGreater);
      return;
    }
    float* out = out_ + row * n;
    if (node_.op == Op::kCumSum) {
      std::partial_sum(x, x + n, out);
    } else if (node_.op == Op::kSoftmax) {
      map(x, out, n, [top = x[ops_.kernels.argmax(x, n)]](float value) { return value - top; });
      ops_.kernels.exponentials(out, out, n);
      map(out, out, n, [inverse = 1 / lane_sum(out, n)](float value) { return value * inverse; });
    } else {
      map(x, out, n,
          [mean = lane_sum(x, n) / static_cast<float>(n)](float value) { return value - mean; });
      ops_.kernels.rms_norm(out, in_[1], node_.epsilon, out, n);
      ops_.kernels.add(out, in_[2], out, n);
    }
  }

  void matmul() const {
    const std::size_t depth = shape_of(0).back();
    const std::size_t cols = shape_.back();
    const std::size_t rows = shape_[shape_.size() - 2];
    const std::size_t panels = ceil_div(cols, kPanelRows);
    ops_.pool.for_each(elements(shape_) / (rows * cols) * panels, [&](std::size_t task,
                                                                      std::size_t /*thread*/) {
      const std::size_t batch = task / panels;
      const std::size_t first = task % panels * kPanelRows;
      const std::size_t outputs = std::min(kPanelRows, cols - first);
      std::vector<float> panel(depth * kPanelRows);
      for (std::size_t k = 0; k < depth; ++k)
        std::copy_n(in_[1] + (batch * depth + k) * cols + first, outputs, &panel[k * kPanelRows]);
      ops_.kernels.float_panel({Kind::kF32, bytes_of(panel).data(), depth,
                                in_[0] + batch * rows * depth, rows,
                                out_ + batch * rows * cols + first, cols, outputs});
    });
  }

  void pool() const {
    const Window& window = node_.window.value();
    const std::size_t channels = shape_[3];
    ops_.in_runs(elements(shape_) / channels, channels, [&](std::size_t first, std::size_t end) {
      for (std::size_t pixel = first; pixel < end; ++pixel)
        pool_pixel(window, pixel, out_ + pixel * channels);
    });
  }

  void pool_pixel(const Window& window, std::size_t pixel, float* __restrict out) const {
    const Shape& from = shape_of(0);
    const std::size_t channels = shape_[3];
    const auto before_end = [&](std::size_t axis, std::int64_t at, std::size_t more) {
      return at < static_cast<std::int64_t>(from[axis + 1] + more);
    };
    std::fill_n(out, channels, node_.fn == Fn::kMax ? -kInfinity : 0);
    float count = 0;
    for (std::size_t ky = 0; ky < window.kernel[0]; ++ky) {
      const std::int64_t y = window.place(0, pixel / shape_[2] % shape_[1], ky);
      for (std::size_t kx = 0; before_end(0, y, window.after[0]) && kx < window.kernel[1]; ++kx) {
        const std::int64_t x = window.place(1, pixel % shape_[2], kx);
        if (!before_end(1, x, window.after[1])) break;
        const bool inside = y >= 0 && x >= 0 && before_end(0, y, 0) && before_end(1, x, 0);
        count += inside || window.counts_padding ? 1 : 0;
        if (!inside) continue;
        const float* tap =
            in_[0] + ((pixel / (shape_[1] * shape_[2]) * from[1] + y) * from[2] + x) * channels;
        (node_.fn == Fn::kMax ? ops_.kernels.maximum : ops_.kernels.add)(out, tap, out, channels);
      }
    }
    if (node_.fn == Fn::kAdd) map(out, out, channels, [count](float sum) { return sum / count; });
  }

  const HostOps& ops_;
  const Component& component_;
  const Node& node_;
  std::span<const float* const> in_;
  float* out_;
  const Shape& shape_;
};

}  // namespace

void HostOps::run(const Component& component, const Node& node, std::span<const float* const> in,
                  float* out) const {
  Call(*this, component, node, in, out).run();
}

void HostOps::unary(Fn fn, const float* x, float* out, std::size_t n) const {
  switch (fn) {
    case Fn::kIdentity:
      return static_cast<void>(x == out || std::copy_n(x, n, out));
    case Fn::kRelu:
      return kernels.relu(x, out, n);
    case Fn::kExp:
      return kernels.exponentials(x, out, n);
    case Fn::kSqrt:
      return map(x, out, n, [](float value) { return std::sqrt(value); });
    case Fn::kAbs:
      return map(x, out, n, [](float value) { return std::abs(value); });
    case Fn::kFloor:
      return map(x, out, n, [](float value) { return std::floor(value); });
    case Fn::kTrunc:
      return map(x, out, n, [](float value) { return std::trunc(value); });
    case Fn::kLog:
      return map(x, out, n, logarithm);
    case Fn::kTanh:
      return map(x, out, n, hyperbolic_tangent);
    case Fn::kToF16:
      return map(x, out, n, through_f16);
    case Fn::kToBf16:
      return map(x, out, n, through_bf16);
    case Fn::kGelu:
      return kernels.activate(Nonlinearity::kGelu, x, nullptr, out, n);
    case Fn::kRound:
      return map(x, out, n, [](float value) { return std::nearbyint(value); });
    default:
      break;
  }
  std::array<float, kPiece> scratch{};
  scratch.fill(1);
  for (std::size_t first = 0; first < n; first += kPiece) {
    const std::size_t count = std::min(kPiece, n - first);
    if (fn == Fn::kErf) {
      erf_piece(kernels, x + first, out + first, count);
    } else {
      (fn == Fn::kSilu ? kernels.silu_gate : kernels.sigmoid_gate)(x + first, scratch.data(),
                                                                   out + first, count);
    }
  }
}

}  // namespace plangate::graph
