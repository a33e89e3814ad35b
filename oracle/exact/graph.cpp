// SPDX-License-Identifier: Apache-2.0
#include "oracle/exact/graph.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "engine/contract/contract.h"
#include "oracle/exact/graph_scalars.h"
#include "oracle/exact/matrix.h"

namespace plangate::oracle {
namespace {

using graph::elements;
using graph::Fn;
using graph::Op;
using graph::Shape;

float apply(Fn fn, float a, float b = 0) {
  switch (fn) {
    case Fn::kIdentity:
      return a;
    case Fn::kRelu:
      return a < 0 ? 0 : a;
    case Fn::kGelu:
      return gelu(a);
    case Fn::kSilu:
      return silu(a);
    case Fn::kSigmoid:
      return sigmoid(a);
    case Fn::kExp:
      return exponential(a);
    case Fn::kErf:
      return erf(a);
    case Fn::kSqrt:
      return std::sqrt(a);
    case Fn::kAbs:
      return std::abs(a);
    case Fn::kFloor:
      return std::floor(a);
    case Fn::kTrunc:
      return std::trunc(a);
    case Fn::kRound:
      return std::nearbyint(a);
    case Fn::kLog:
      return series_logarithm(a);
    case Fn::kTanh:
      return series_tanh(a);
    case Fn::kToF16:
      return std::isnan(a) ? a : from_f16(to_f16(a));
    case Fn::kToBf16:
      return std::isnan(a) ? a : from_bf16(to_bf16(a));
    case Fn::kPow:
      return series_power(a, b);
    case Fn::kMod:
      return std::fmod(a, b);
    case Fn::kAdd:
      return a + b;
    case Fn::kSub:
      return a - b;
    case Fn::kMul:
      return a * b;
    case Fn::kDiv:
      return a / b;
    case Fn::kMax:
      return a > b || std::isnan(a) ? a : b;
    case Fn::kMin:
      return a < b || std::isnan(a) ? a : b;
    case Fn::kEqual:
      return a == b ? 1 : 0;
    case Fn::kLess:
      return a < b ? 1 : 0;
    case Fn::kLessEqual:
      return a <= b ? 1 : 0;
  }
  return NAN;
}

float sum_of(Floats x) { return lane_sum(x, Vector(x.size(), 1)); }

class Evaluation {
 public:
  Evaluation(const graph::Component& component, const graph::Node& node, std::span<const Floats> in,
             ThreadPool& pool)
      : component_(component),
        node_(node),
        in_(in),
        pool_(pool),
        to_(component.shape(node.output)),
        width_(graph::last_extent(to_)) {}

  [[nodiscard]] Vector run() const {
    if (node_.op == Op::kMatrix) return matrix();
    Vector out(elements(to_));
    pool_.for_each(out.size() / width_, [&](std::size_t row, std::size_t /*thread*/) {
      const bool by_row =
          node_.op == Op::kCumSum || node_.op == Op::kSoftmax || node_.op == Op::kLayerNorm;
      if (by_row)
        return static_cast<void>(
            std::ranges::copy(whole_row(in_[0].subspan(row * width_, width_)), &out[row * width_]));
      for (std::size_t i = row * width_; i < (row + 1) * width_; ++i) out[i] = element(i);
    });
    return out;
  }

 private:
  [[nodiscard]] const Shape& from(std::size_t input) const {
    return component_.shape(node_.inputs[input]);
  }
  // Of an input, broadcast to the output's element i.
  [[nodiscard]] float operand(std::size_t input, std::size_t i) const {
    const Shape& own = from(input);
    if (own == to_) return in_[input][i];
    std::size_t at = 0;
    for (std::size_t back = 1, step = 1; back <= own.size();
         i /= to_[to_.size() - back], step *= own[own.size() - back], ++back)
      at += i % to_[to_.size() - back] % own[own.size() - back] * step;
    return in_[input][at];
  }
  [[nodiscard]] std::size_t after_axis(const Shape& shape) const {
    return elements({shape.data() + node_.axis + 1, shape.data() + shape.size()});
  }

  [[nodiscard]] float element(std::size_t i) const {
    switch (node_.op) {
      case Op::kUnary:
        return apply(node_.fn, in_[0][i]);
      case Op::kBinary:
        return apply(node_.fn, operand(0, i), operand(1, i));
      case Op::kInteger:
        return integer_element(node_, [&](std::size_t input) { return operand(input, i); });
      case Op::kWhere:
        return operand(operand(0, i) != 0 ? 1 : 2, i);
      case Op::kView: {
        std::int64_t at = node_.offset;
        for (std::size_t axis = to_.size(); axis-- > 0; i /= to_[axis])
          at += static_cast<std::int64_t>(i % to_[axis]) * node_.strides[axis];
        return in_[0][at];
      }
      case Op::kConcat: {
        const std::size_t inner = after_axis(to_);
        std::size_t place = i / inner % to_[node_.axis];
        std::size_t part = 0;
        for (; place >= from(part)[node_.axis]; ++part) place -= from(part)[node_.axis];
        return in_[part][(i / inner / to_[node_.axis] * from(part)[node_.axis] + place) * inner +
                         i % inner];
      }
      case Op::kGather: {
        const std::size_t inner = after_axis(from(0));
        const auto extent = static_cast<double>(from(0)[node_.axis]);
        const double given = in_[1][i / inner % in_[1].size()];
        if (!(given >= -extent && given < extent))
          refuse(Reason::kTokenOutOfRange, "an index is outside its table",
                 "give ids that the model has");
        return in_[0][(i / inner / in_[1].size() * from(0)[node_.axis] +
                       static_cast<std::size_t>(given < 0 ? given + extent : given)) *
                          inner +
                      i % inner];
      }
      case Op::kReduce: {
        const Floats row =
            in_[0].subspan(i * graph::last_extent(from(0)), graph::last_extent(from(0)));
        return node_.fn == Fn::kAdd
                   ? sum_of(row)
                   : std::accumulate(row.begin(), row.end(), -INFINITY,
                                     [](float a, float b) { return apply(Fn::kMax, a, b); });
      }
      case Op::kMatMul: {
        const std::size_t depth = from(0).back();
        return chain(in_[0].subspan(i / width_ * depth, depth),
                     &in_[1][i / width_ / to_[to_.size() - 2] * depth * width_ + i % width_],
                     width_);
      }
      case Op::kPool:
        return pooled(i);
      default:
        return in_[0][i];
    }
  }

  [[nodiscard]] Vector whole_row(Floats x) const {
    Vector y(x.begin(), x.end());
    if (node_.op == Op::kCumSum) {
      for (std::size_t i = 1; i < y.size(); ++i) y[i] += y[i - 1];
      return y;
    }
    if (node_.op == Op::kLayerNorm) return layer_norm(x, in_[1], in_[2], node_.epsilon);
    const float top = x[argmax(x)];
    for (float& value : y) value = exponential(value - top);
    return multiply(y, Vector(y.size(), 1 / sum_of(y)));
  }

  // Calls visit(the pixel's first element or -1 for padding) for each tap of an output pixel. Taps
  // that are past the padding too get -2.
  void for_each_tap(std::size_t pixel, const std::function<void(std::int64_t)>& visit) const {
    const graph::Window& window = node_.window.value();
    const auto extent = [&](std::size_t axis) { return static_cast<std::int64_t>(from(0)[axis]); };
    for (std::size_t tap = 0; tap < window.kernel[0] * window.kernel[1]; ++tap) {
      const std::int64_t y = window.place(0, pixel / to_[2] % to_[1], tap / window.kernel[1]);
      const std::int64_t x = window.place(1, pixel % to_[2], tap % window.kernel[1]);
      const auto image = static_cast<std::int64_t>(pixel / to_[2] / to_[1]);
      const bool past = y - extent(1) >= static_cast<std::int64_t>(window.after[0]) ||
                        x - extent(2) >= static_cast<std::int64_t>(window.after[1]);
      visit(past ? -2
            : y < 0 || x < 0 || y >= extent(1) || x >= extent(2)
                ? -1
                : ((image * extent(1) + y) * extent(2) + x) * extent(3));
    }
  }

  [[nodiscard]] float pooled(std::size_t i) const {
    float result = node_.fn == Fn::kMax ? -INFINITY : 0;
    float count = 0;
    for_each_tap(i / width_, [&](std::int64_t at) {
      if (at >= 0) result = apply(node_.fn, result, in_[0][at + i % width_]);
      if (at >= 0 || (at == -1 && node_.window.value().counts_padding)) ++count;
    });
    return node_.fn == Fn::kMax ? result : result / count;
  }

  [[nodiscard]] Vector patch(std::size_t row) const {
    const std::size_t channels = from(0).back();
    if (!node_.window)
      return {in_[0].data() + row * channels, in_[0].data() + (row + 1) * channels};
    Vector x;
    for_each_tap(row, [&](std::int64_t at) {
      for (std::size_t c = 0; c < channels; ++c) x.push_back(at < 0 ? 0 : in_[0][at + c]);
    });
    return x;
  }

  [[nodiscard]] Vector matrix() const {
    const graph::Value& weights = component_.values[node_.inputs[1]];
    const std::size_t cols = weights.shape[1];
    std::vector<WeightRow> codes;
    std::vector<Vector> floats;
    for (std::size_t n = 0; n < width_; ++n) {
      if (weights.is_quantised()) {
        codes.push_back(read_codes(weights.stored->view(), n));
      } else {
        floats.push_back(weights.data ? Vector(weights.data->data() + n * cols,
                                               weights.data->data() + (n + 1) * cols)
                                      : read_floats(weights.stored->view(), n));
      }
    }
    const InputFormat format = codes.empty() ? InputFormat() : weights.stored->info.input;
    const bool spoiled = format.is_static() && !std::ranges::all_of(in_[0], [](float value) {
                           return std::isfinite(value);
                         });
    Vector out(elements(to_));
    pool_.for_each(out.size() / width_, [&](std::size_t row, std::size_t /*thread*/) {
      const Vector x = patch(row);
      const Activations quantised = codes.empty() ? Activations() : quantize_as(x, format);
      for (std::size_t n = 0; n < width_; ++n) {
        float y = (spoiled         ? NAN
                   : codes.empty() ? chain(x, floats[n].data())
                                   : product(codes[n], quantised)) +
                  in_[2][n];
        if (in_.size() > 3) y += in_[3][row * width_ + n];
        out[row * width_ + n] = apply(node_.fn, y);
      }
    });
    return out;
  }

  const graph::Component& component_;
  const graph::Node& node_;
  std::span<const Floats> in_;
  ThreadPool& pool_;
  const Shape& to_;
  std::size_t width_;
};

}  // namespace

Vector graph_op(const graph::Component& component, const graph::Node& node,
                std::span<const Floats> in, ThreadPool& pool) {
  return Evaluation(component, node, in, pool).run();
}

Vector through_edge(const graph::Component& component, const graph::Port& edge, Floats x) {
  Vector y(x.begin(), x.end());
  for (float& value : y) {
    if (edge.buffer == graph::BufferType::kBf16 && !std::isnan(value))
      value = from_bf16(to_bf16(value));
    if (edge.buffer != graph::BufferType::kInt8) continue;
    const graph::Quant quant = component.values[edge.value].quant.value();
    const float steps = std::isnan(value) ? 0 : std::nearbyint(value * (1 / quant.scale));
    value = static_cast<float>(
                static_cast<int>(std::clamp(steps, static_cast<float>(-128 - quant.zero_point),
                                            static_cast<float>(127 - quant.zero_point)))) *
            quant.scale;
  }
  return y;
}

std::vector<Vector> run_graph(const graph::Component& component, std::span<const Vector> inputs,
                              ThreadPool& pool,
                              const std::function<void(const graph::Node&, Floats)>& observe) {
  std::vector<Vector> values(component.values.size());
  std::vector<std::size_t> uses(values.size());
  for (const graph::Node& node : component.nodes) {
    for (const std::size_t id : node.inputs) ++uses[id];
  }
  for (const graph::Port& port : component.outputs) ++uses[port.value];
  for (std::size_t i = 0; i < inputs.size(); ++i) values[component.inputs[i].value] = inputs[i];
  const auto read = [&](std::size_t id) {
    return component.values[id].data ? Floats(*component.values[id].data) : Floats(values[id]);
  };
  for (const graph::Part part : all_of_enum<graph::Part>()) {
    if (part != graph::Part::kPreamble) {
      for (const graph::Port& edge :
           part == graph::Part::kBody ? component.input_edges : component.output_edges)
        values[edge.value] = through_edge(component, edge, values[edge.value]);
    }
    for (const graph::Node& node : component.nodes) {
      if (node.part != part) continue;
      std::vector<Floats> in;
      std::ranges::transform(node.inputs, std::back_inserter(in), read);
      values[node.output] = graph_op(component, node, in, pool);
      if (observe) observe(node, values[node.output]);
      for (const std::size_t id : node.inputs) {
        if (--uses[id] == 0) values[id] = Vector();
      }
    }
  }
  std::vector<Vector> outputs;
  for (const graph::Port& port : component.outputs) {
    const Floats x = read(port.value);
    const Shape to = component.shape(port);
    Vector& y = outputs.emplace_back(x.begin(), x.end());
    for (std::size_t i = 0, area = port.nhwc ? to[2] * to[3] : 0; port.nhwc && i < y.size(); ++i)
      y[i] = x[(i / area / to[1] * area + i % area) * to[1] + i / area % to[1]];
  }
  return outputs;
}

}  // namespace plangate::oracle
