// SPDX-License-Identifier: Apache-2.0
#include "oracle/torch/graph.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

namespace plangate::oracle {
namespace {

using at::Tensor;
using graph::Fn;
using graph::Op;
using Sizes = std::vector<std::int64_t>;

template <class Range>
Sizes sizes_of(const Range& range) {
  return {range.begin(), range.end()};
}

Tensor apply(Fn fn, const Tensor& a, const Tensor& b = {}) {
  switch (fn) {
    case Fn::kIdentity:
      return a;
    case Fn::kRelu:
      return a.relu();
    case Fn::kGelu:
      return at::gelu(a);
    case Fn::kSilu:
      return at::silu(a);
    case Fn::kSigmoid:
      return a.sigmoid();
    case Fn::kExp:
      return a.exp();
    case Fn::kErf:
      return a.erf();
    case Fn::kSqrt:
      return a.sqrt();
    case Fn::kAbs:
      return a.abs();
    case Fn::kFloor:
      return a.floor();
    case Fn::kTrunc:
      return a.trunc();
    case Fn::kRound:
      return a.round();
    case Fn::kLog:
      return a.log();
    case Fn::kTanh:
      return a.tanh();
    case Fn::kToF16:
      return a.to(at::kHalf);
    case Fn::kToBf16:
      return a.to(at::kBFloat16);
    case Fn::kPow:
      return a.pow(b);
    case Fn::kMod:
      return a.fmod(b);
    case Fn::kAdd:
      return a + b;
    case Fn::kSub:
      return a - b;
    case Fn::kMul:
      return a * b;
    case Fn::kDiv:
      return a / b;
    case Fn::kMax:
      return at::maximum(a, b);
    case Fn::kMin:
      return at::minimum(a, b);
    case Fn::kEqual:
      return a == b;
    case Fn::kLess:
      return a < b;
    case Fn::kLessEqual:
      return a <= b;
  }
  return {};
}

// NCHW, padded by `with` as far as the window says, and by `beyond` for any last window.
Tensor padded(const Tensor& nhwc, const graph::Window& window, double with, double beyond) {
  const Sizes ends =
      sizes_of(std::array{window.before[1], window.after[1], window.before[0], window.after[0]});
  return at::constant_pad_nd(
      at::constant_pad_nd(nhwc.permute({0, 3, 1, 2}), ends, with),
      sizes_of(std::array<std::size_t, 4>{0, window.stride[1], 0, window.stride[0]}), beyond);
}

Tensor windowed(const graph::Node& node, std::span<const Tensor> in, const Sizes& to) {
  const graph::Window& window = node.window.value();
  const Sizes kernel = sizes_of(window.kernel);
  const Sizes stride = sizes_of(window.stride);
  const Sizes dilation = sizes_of(window.dilation);
  const Sizes none{0, 0};
  const auto sum = [&](const Tensor& x) {
    return at::conv2d(x, at::ones({to[3], 1, kernel[0], kernel[1]}, at::kDouble), {}, stride, none,
                      dilation, to[3]);
  };
  const Tensor nchw =
      node.op == Op::kMatrix
          ? at::conv2d(padded(in[0], window, 0, 0),
                       in[1].view({to[3], kernel[0], kernel[1], -1}).permute({0, 3, 1, 2}), in[2],
                       stride, none, dilation)
      : node.fn == Fn::kMax
          ? at::max_pool2d(padded(in[0], window, -INFINITY, -INFINITY), kernel, stride, none,
                           dilation)
          : sum(padded(in[0], window, 0, 0)) /
                sum(padded(at::ones_like(in[0]), window, window.counts_padding ? 1 : 0, 0));
  return nchw.permute({0, 2, 3, 1}).narrow(1, 0, to[1]).narrow(2, 0, to[2]);
}

Tensor viewed(const graph::Node& node, const Tensor& x, const Sizes& to) {
  Tensor places = at::full({}, node.offset, at::kLong);
  for (std::size_t axis = 0; axis < to.size(); ++axis)
    places = places.unsqueeze(-1) + at::arange(to[axis], at::kLong) * node.strides[axis];
  return x.take(places);
}

// In int64, which cannot tell the upper half of uint64 from negative numbers.
Tensor on_integers(const graph::Node& node, std::span<const Tensor> in) {
  const auto whole = [](const Tensor& x) {
    return at::where(x >= 0x1p63, x - 0x1p64, x).to(at::kLong);
  };
  const Tensor a = whole(in[0]) + whole(in[1]) + whole(in[2]);
  const Tensor b = whole(in[3]) + whole(in[4]) + whole(in[5]);
  const Tensor divisor = b + (b == 0);
  Tensor y = (node.fn == Fn::kDiv   ? a.div(divisor, "trunc") * (b != 0)
              : node.fn == Fn::kMod ? a.fmod(divisor)
                                    : apply(node.fn, a, b))
                 .to(at::kLong);
  if (node.integer.bits < 64) {
    const std::int64_t count = std::int64_t{1} << node.integer.bits;
    const std::int64_t below = node.integer.is_signed ? count / 2 : 0;
    y = (y + below).remainder(count) - below;
  }
  for (std::size_t term = 0; term < node.integer.term; ++term)
    y = y - whole(y.to(at::kFloat).to(at::kDouble));
  return y.to(at::kFloat);
}

Tensor evaluate(const graph::Node& node, std::span<const Tensor> in, const Sizes& to) {
  const auto axis = static_cast<std::int64_t>(node.axis);
  switch (node.op) {
    case Op::kUnary:
      return apply(node.fn, in[0]);
    case Op::kBinary:
      return apply(node.fn, in[0], in[1]).expand(to);
    case Op::kInteger:
      return on_integers(node, in).expand(to);
    case Op::kWhere:
      return at::where(in[0] != 0, in[1], in[2]).expand(to);
    case Op::kView:
      return viewed(node, in[0], to);
    case Op::kReshape:
      return in[0];
    case Op::kConcat:
      return at::cat({in.data(), in.size()}, axis);
    case Op::kGather:
      return in[0].index_select(axis, in[1].flatten().to(at::kLong).remainder(in[0].size(axis)));
    case Op::kReduce:
      return node.fn == Fn::kAdd ? in[0].sum(-1) : in[0].amax(-1);
    case Op::kCumSum:
      return in[0].cumsum(-1);
    case Op::kSoftmax:
      return in[0].softmax(-1);
    case Op::kLayerNorm:
      return at::layer_norm(in[0], in[1].sizes(), in[1], in[2], node.epsilon);
    case Op::kMatMul:
      return in[0].matmul(in[1]);
    case Op::kPool:
      return windowed(node, in, to);
    case Op::kMatrix: {
      const Tensor y = node.window ? windowed(node, in, to) : at::linear(in[0], in[1], in[2]);
      return apply(node.fn, in.size() > 3 ? y + in[3] : y);
    }
  }
  return {};
}

}  // namespace

std::vector<std::vector<float>> run_graph_in_torch(const graph::Component& component,
                                                   std::span<const std::vector<float>> inputs,
                                                   std::size_t threads) {
  at::set_num_threads(static_cast<int>(threads));
  const auto tensor_of = [&](const std::vector<float>& floats, std::size_t id) {
    return at::tensor(floats).to(at::kDouble).view(sizes_of(component.shape(id)));
  };
  std::vector<Tensor> values(component.values.size());
  std::vector<std::size_t> uses(values.size());
  for (const graph::Node& node : component.nodes) {
    for (const std::size_t id : node.inputs) ++uses[id];
  }
  for (const graph::Port& port : component.outputs) ++uses[port.value];
  for (std::size_t i = 0; i < inputs.size(); ++i)
    values[component.inputs[i].value] = tensor_of(inputs[i], component.inputs[i].value);
  const auto take = [&](std::size_t id) {
    const graph::Value& value = component.values[id];
    return value.is_constant() ? tensor_of(*data_of(value), id)
           : --uses[id] == 0   ? std::exchange(values[id], {})
                               : values[id];
  };
  for (const graph::Node& node : component.nodes) {
    std::vector<Tensor> in;
    std::ranges::transform(node.inputs, std::back_inserter(in), take);
    const Sizes to = sizes_of(component.shape(node.output));
    values[node.output] = evaluate(node, in, to).to(at::kDouble).reshape(to).contiguous();
  }
  std::vector<std::vector<float>> outputs;
  for (const graph::Port& port : component.outputs) {
    const Tensor own = take(port.value);
    const Tensor floats = (port.nhwc ? own.permute({0, 3, 1, 2}) : own).to(at::kFloat).contiguous();
    outputs.emplace_back(floats.data_ptr<float>(), floats.data_ptr<float>() + floats.numel());
  }
  return outputs;
}

}  // namespace plangate::oracle
