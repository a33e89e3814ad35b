// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/export/onnx_ops.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace plangate::graph {
namespace {

using Names = std::vector<std::string>;

Ints signed_list(const auto& sizes) { return {sizes.begin(), sizes.end()}; }

// Most functions have ONNX's own name, but for its capital.
std::string operator_for(Fn fn) {
  if (fn == Fn::kLessEqual) return "LessOrEqual";
  std::string name(name_of(fn));
  name.front() = static_cast<char>(std::toupper(name.front()));
  return name;
}

std::string write_binary(OnnxWriter& w, Fn fn, const Names& in) {
  return fn == Fn::kMod ? w.node("Mod", in, {{"fmod", std::int64_t{1}}})
                        : w.node(operator_for(fn), in);
}

std::string write_integer(OnnxWriter& w, const Node& node, const Names& in) {
  const auto whole = [&](std::size_t first) {
    std::string sum = w.cast(in[first], "I64");
    for (std::size_t k = 1; k < kTerms; ++k)
      sum = w.node("Add", {sum, w.cast(in[first + k], "I64")});
    return sum;
  };
  std::string y = write_binary(w, node.fn, {whole(0), whole(kTerms)});
  if (node.fn < Fn::kMax)
    y = w.cast(
        w.cast(y, fmt::format("{}{}", node.integer.is_signed ? 'I' : 'U', node.integer.bits)),
        "I64");
  for (std::size_t k = 0; k < node.integer.term; ++k)
    y = w.node("Sub", {y, w.cast(w.cast(y, "F32"), "I64")});
  return w.cast(y, "F32");
}

std::string write_view(OnnxWriter& w, const Component& component, const Node& node,
                       const std::string& x) {
  if (const Ints order = permutation_of(component, node); !order.empty())
    return w.node("Transpose", {x}, {{"perm", order}});
  // Any other view is a list of places, which repeats where a stride is zero.
  const Shape& to = component.shape(node.output);
  Shape distinct = to;
  for (std::size_t axis = 0; axis < to.size(); ++axis)
    distinct[axis] = node.strides[axis] == 0 ? 1 : to[axis];
  std::vector<std::int32_t> places(elements(distinct), static_cast<std::int32_t>(node.offset));
  for (std::size_t i = 0; i < places.size(); ++i) {
    for (std::size_t axis = to.size(), rest = i; axis-- > 0; rest /= distinct[axis])
      places[i] += static_cast<std::int32_t>(static_cast<std::int64_t>(rest % distinct[axis]) *
                                             node.strides[axis]);
  }
  const std::string y = w.node("Gather", {w.node("Reshape", {x, w.integers({-1})}),
                                          w.constant("places", "I32", distinct, bytes_of(places))});
  return distinct == to ? y : w.node("Expand", {y, w.integers(signed_list(to))});
}

std::string write_pool(OnnxWriter& w, const Component& component, const Node& node,
                       const Names& in) {
  const Window& window = node.window.value();
  OnnxWriter::Attributes attributes = window_attributes(window);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::int64_t last =
        window.place(axis, component.shape(node.output)[axis + 1] - 1, window.kernel[axis] - 1);
    if (std::cmp_greater_equal(last,
                               component.shape(node.inputs[0])[axis + 1] + window.after[axis]))
      attributes["ceil_mode"] = std::int64_t{1};
  }
  if (node.fn == Fn::kAdd && window.counts_padding)
    attributes["count_include_pad"] = std::int64_t{1};
  return w.node(node.fn == Fn::kMax ? "MaxPool" : "AveragePool", in, attributes);
}

}  // namespace

OnnxWriter::Attributes window_attributes(const Window& window) {
  OnnxWriter::Attributes all{{"kernel_shape", signed_list(window.kernel)},
                             {"strides", signed_list(window.stride)},
                             {"pads", signed_list(Shape{window.before[0], window.before[1],
                                                        window.after[0], window.after[1]})}};
  if (window.dilation != Window().dilation) all["dilations"] = signed_list(window.dilation);
  return all;
}

Ints permutation_of(const Component& component, const Node& view) {
  const Shape& from = component.shape(view.inputs[0]);
  const Shape& to = component.shape(view.output);
  if (view.op != Op::kView || view.offset != 0 || from.size() != to.size()) return {};
  const Strides steps = strides_of(from);
  Ints left(from.size());
  std::iota(left.begin(), left.end(), 0);
  Ints order;
  for (std::size_t i = 0; i < to.size(); ++i) {
    const auto found = std::ranges::find_if(left, [&](std::int64_t axis) {
      return from[axis] == to[i] && (to[i] == 1 || steps[axis] == view.strides[i]);
    });
    if (found == left.end()) return {};
    order.push_back(*found);
    left.erase(found);
  }
  return order;
}

std::string write_unary(OnnxWriter& w, Fn fn, const std::string& x) {
  switch (fn) {
    case Fn::kIdentity:
      return x;
    case Fn::kSilu:
      return w.node("Mul", {x, w.node("Sigmoid", {x})});
    case Fn::kTrunc:
      return w.node("Mul", {w.node("Sign", {x}), w.node("Floor", {w.node("Abs", {x})})});
    case Fn::kToF16:
    case Fn::kToBf16:
      return w.cast(w.cast(x, fn == Fn::kToF16 ? "F16" : "BF16"), "F32");
    default:
      return w.node(operator_for(fn), {x});
  }
}

std::string write_host_op(OnnxWriter& w, const Component& component, const Node& node,
                          const Names& in) {
  const auto axis = static_cast<std::int64_t>(node.axis);
  const std::int64_t last = -1;
  switch (node.op) {
    case Op::kUnary:
      return node.fn == Fn::kIdentity ? w.node("Identity", in) : write_unary(w, node.fn, in[0]);
    case Op::kBinary:
      return node.fn >= Fn::kEqual ? w.cast(write_binary(w, node.fn, in), "F32")
                                   : write_binary(w, node.fn, in);
    case Op::kInteger:
      return write_integer(w, node, in);
    case Op::kWhere:
      return w.node("Where", {w.cast(in[0], "BOOL"), in[1], in[2]});
    case Op::kView:
      return write_view(w, component, node, in[0]);
    case Op::kReshape:
      return w.node("Reshape", {in[0], w.integers(signed_list(component.shape(node.output)))});
    case Op::kConcat:
      return w.node("Concat", in, {{"axis", axis}});
    case Op::kGather:
      return w.node("Gather", {in[0], w.cast(in[1], "I64")}, {{"axis", axis}});
    case Op::kReduce:
      return w.node(node.fn == Fn::kAdd ? "ReduceSum" : "ReduceMax", {in[0], w.integers({last})},
                    {{"keepdims", std::int64_t{0}}});
    case Op::kCumSum:
      return w.node("CumSum",
                    {in[0], w.constant("axis", "I64", {}, bytes_of(std::span(&last, 1)))});
    case Op::kSoftmax:
      return w.node("Softmax", in);
    case Op::kLayerNorm:
      return w.node("LayerNormalization", in, {{"epsilon", node.epsilon}});
    case Op::kMatMul:
      return w.node("MatMul", in);
    default:
      return write_pool(w, component, node, in);
  }
}

}  // namespace plangate::graph
