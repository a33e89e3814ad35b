// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/contract/contract.h"
#include "engine/graph/import/onnx.h"

namespace plangate::graph {
namespace {

using Call = const OnnxCall&;
using Operators = std::map<std::string, OnnxOperator>;

struct Table {
  void add(const char* name, const std::function<Ref(Call)>& lower) {
    operators[name] = [lower](Call c) { return std::vector{lower(c)}; };
  }
  Operators operators;
};

double scalar_in(Call c, std::size_t input) { return c.b.floats(c[input])->at(0); }

Window window_of(Call c, const Ints& kernel) {
  const Ref x = c[0];
  Window window{c.b.pair(kernel, x, 1), c.b.pair(c.integers("strides"), x, 1),
                c.b.pair(c.integers("dilations"), x, 1)};
  const Ints pads = c.integers("pads");
  window.before = c.b.pair({pads.begin(), pads.begin() + std::ssize(pads) / 2}, x, 0);
  window.after = c.b.pair({pads.begin() + std::ssize(pads) / 2, pads.end()}, x, 0);
  const std::string mode = c.text("auto_pad");
  const Shape from = c.b.shape(x);
  for (std::size_t i = 4 - from.size(); mode.starts_with("SAME") && i < 2; ++i) {
    const std::size_t extent = from[from.size() - 2 + i];
    const std::size_t stride = std::max<std::size_t>(window.stride.at(i), 1);
    const std::size_t total = std::max((ceil_div(extent, stride) - 1) * stride +
                                           (window.kernel.at(i) - 1) * window.dilation.at(i) + 1,
                                       extent) -
                              extent;
    window.before.at(i) = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.after.at(i) = total - window.before.at(i);
  }
  return window;
}

Ref pooled(Call c, Fn fn) {
  Window window = window_of(c, c.integers("kernel_shape"));
  window.counts_padding = c.integer("count_include_pad", 0) != 0;
  return c.b.pool(fn, c[0], window, c.integer("ceil_mode", 0) != 0);
}

Ref flattened(Call c, std::int64_t given) {
  const std::size_t rank = c[0].axes.size();
  const std::size_t axis = given == static_cast<std::int64_t>(rank) ? rank : c.b.axis(given, rank);
  return c.b.flatten(c.b.flatten(c[0], axis, rank), 0, axis);
}

// A scale or a zero point, shaped to broadcast along the call's axis.
Ref by_axis(Call c, std::size_t input) {
  c.b.support(c.integer("block_size", 0) == 0, "in blocks");
  if (!c.optional(input)) return c.b.scalar(0);
  if (elements(c.b.shape(c[input])) == 1) return c.b.reshape(c[input], Shape{});
  const std::size_t rank = c[0].axes.size();
  Ints shape(rank - c.b.axis(c.integer("axis", 1), rank), 1);
  shape.front() = -1;
  return c.b.reshape(c[input], shape);
}

Ref quantized(Call c) {
  const std::int64_t type = quantized_type(c);
  c.b.support(type == kOnnxUint8 || type == kOnnxInt8, "to other than 8 bits");
  const Ref steps = c.b.unary(Fn::kRound, c.b.binary(Fn::kDiv, c[0], by_axis(c, 1)));
  return c.b.clamp(c.b.binary(Fn::kAdd, steps, by_axis(c, 2)), type == kOnnxInt8 ? -128 : 0,
                   type == kOnnxInt8 ? 127 : 255);
}

// An activation keeps its parameters, as those of int8.
Ref dequantized(Call c) {
  const Ref scale = by_axis(c, 1);
  const Ref zero = by_axis(c, 2);
  Ref result = c.b.binary(Fn::kMul, c.b.binary(Fn::kSub, c[0], zero), scale);
  const std::int64_t type = c.optional(2) ? c.types.at(2) : c.types.at(0);
  if (c.b.is_fixed(result) || !scale.axes.empty() || !c.b.is_fixed(scale) || !c.b.is_fixed(zero) ||
      (type != kOnnxUint8 && type != kOnnxInt8))
    return result;
  const Quant quant{c.b.floats(scale)->at(0),
                    static_cast<int>(std::clamp<std::int64_t>(
                        c.b.integers(zero).at(0) - (type == kOnnxUint8 ? 128 : 0), -128, 127))};
  if (quant.scale >= contract::kMinStaticScale && quant.scale <= contract::kMaxStaticScale)
    c.b.value(result).quant = quant;
  return result;
}

Ref sliced(Call c) {
  const Ints starts = c.integers("starts", 1);
  const Ints ends = c.integers("ends", 2);
  const Ints axes = c.integers("axes", 3);
  const Ints steps = c.integers("steps", 4);
  Ref x = c[0];
  for (std::size_t i = 0; i < starts.size(); ++i)
    x = c.b.slice(x, axes.empty() ? static_cast<std::int64_t>(i) : axes.at(i), starts[i],
                  ends.at(i), steps.empty() ? 1 : steps.at(i));
  return x;
}

Ref constant(Call c) {
  c.b.require(c.attributes.size() == 1, "it needs one value");
  const auto& [name, value] = *c.attributes.begin();
  if (value.tensor) return *value.tensor;
  c.b.support(name.starts_with("value_int") || name.starts_with("value_float"), "of " + name);
  const std::vector<float> values =
      value.numbers.empty() ? std::vector<float>(value.integers.begin(), value.integers.end())
                            : value.numbers;
  return c.b.constant(name.ends_with('s') ? Shape{values.size()} : Shape{}, values,
                      value.numbers.empty());
}

Ref cumulative_sum(Call c) {
  constexpr std::int64_t kFar = std::int64_t{1} << 40;
  const std::int64_t axis = c.b.integers(c[1]).at(0);
  const auto flipped = [&](const Ref& x) {
    return c.integer("reverse", 0) != 0 ? c.b.slice(x, axis, -1, -kFar, -1) : x;
  };
  Ints shift(2 * c[0].axes.size());
  if (c.integer("exclusive", 0) != 0) {
    shift[c.b.axis(axis, shift.size() / 2)] = 1;
    shift[shift.size() / 2 + c.b.axis(axis, shift.size() / 2)] = -1;
  }
  return flipped(c.b.along(Op::kCumSum, c.b.pad(flipped(c[0]), shift, 0), axis));
}

void add_movement(Table& t) {
  t.add("Identity", [](Call c) { return c[0]; });
  t.add("Dropout", [](Call c) {
    c.b.support(!c.optional(2) || scalar_in(c, 2) == 0, "in training mode");
    return c[0];
  });
  t.add("Constant", constant);
  t.add("ConstantOfShape", [](Call c) {
    const Builder::Optional value = c.has("value") ? c.attributes.at("value").tensor : std::nullopt;
    return c.b.expand(value ? c.b.reshape(*value, Shape{}) : c.b.scalar(0),
                      c.b.shape_from(c.b.integers(c[0])));
  });
  t.add("Range", [](Call c) {
    return c.b.arange(scalar_in(c, 0), scalar_in(c, 1), scalar_in(c, 2), c.b.value(c[0]).integer);
  });
  t.add("Shape", [](Call c) {
    const Shape shape = c.b.shape(c[0]);
    return c.b.slice(c.b.constant({shape.size()}, {shape.begin(), shape.end()}, true), 0,
                     c.integer("start", 0), c.integer("end", kMaxRank));
  });
  t.add("Cast", [](Call c) {
    const std::string_view type = onnx_type_name(c.integer("to", 0));
    c.b.support(type != "?", "to that type");
    if (type.find('F') != std::string_view::npos) return c.b.to_float(c[0]);
    Ref result = type == "BOOL" ? c.b.truth(c[0]) : c.b.unary(Fn::kTrunc, c[0]);
    c.b.value(result).integer = true;
    return result;
  });
  t.add("Reshape", [](Call c) {
    Ints to = c.integers("shape", 1);
    for (std::size_t i = 0; i < to.size() && c.integer("allowzero", 0) == 0; ++i)
      to[i] = to[i] == 0 ? static_cast<std::int64_t>(c.b.shape(c[0]).at(i)) : to[i];
    return c.b.reshape(c[0], to);
  });
  t.add("Flatten", [](Call c) { return flattened(c, c.integer("axis", 1)); });
  t.add("Squeeze", [](Call c) { return c.b.squeeze(c[0], c.integers("axes", 1)); });
  t.add("Unsqueeze", [](Call c) {
    const Ints given = c.integers("axes", 1);
    std::set<std::size_t> axes;
    for (const std::int64_t axis : given)
      axes.insert(c.b.axis(axis, c[0].axes.size() + given.size()));
    return std::accumulate(axes.begin(), axes.end(), c[0], [&](const Ref& x, std::size_t axis) {
      return c.b.unsqueeze(x, static_cast<std::int64_t>(axis));
    });
  });
  t.add("Transpose", [](Call c) {
    Ref x = c[0];
    std::ranges::reverse(x.axes);
    return c.has("perm") ? c.b.permute(c[0], c.integers("perm")) : x;
  });
  t.add("Expand", [](Call c) {
    const std::optional<Shape> to = broadcast(c.b.shape(c[0]), c.b.shape_from(c.b.integers(c[1])));
    c.b.require(to.has_value(), "its shapes do not broadcast");
    return c.b.expand(c[0], to.value());
  });
  t.add("Tile", [](Call c) { return c.b.tile(c[0], c.b.shape_from(c.b.integers(c[1]))); });
  t.add("Slice", sliced);
  t.add("Gather", [](Call c) { return c.b.gather(c[0], c[1], c.integer("axis", 0)); });
  t.add("Concat", [](Call c) {
    std::vector<Ref> parts;
    parts.reserve(c.inputs.size());
    for (std::size_t i = 0; i < c.inputs.size(); ++i) parts.push_back(c[i]);
    return c.b.concat(parts, c.integer("axis", 0));
  });
  t.add("Pad", [](Call c) {
    c.b.support((!c.has("mode") || c.text("mode") == "constant") && !c.optional(3),
                "other than by a constant on all axes");
    return c.b.pad(c[0], c.integers("pads", 1),
                   c.optional(2) ? scalar_in(c, 2) : c.number("value", 0));
  });
  t.operators["Split"] = [](Call c) {
    const std::int64_t axis = c.integer("axis", 0);
    const Ints given = c.integers("split", 1);
    const std::size_t each = ceil_div(c.b.shape(c[0])[c.b.axis(axis, c[0].axes.size())], c.outputs);
    return c.b.split(c[0], axis,
                     given.empty() ? Ints(c.outputs, static_cast<std::int64_t>(each)) : given);
  };
}

void add_arithmetic(Table& t) {
  for (const auto& [name, fn] : {std::pair{"Relu", Fn::kRelu},
                                 {"Sigmoid", Fn::kSigmoid},
                                 {"Exp", Fn::kExp},
                                 {"Erf", Fn::kErf},
                                 {"Sqrt", Fn::kSqrt},
                                 {"Abs", Fn::kAbs},
                                 {"Floor", Fn::kFloor},
                                 {"Round", Fn::kRound}})
    t.add(name, [own = fn](Call c) { return c.b.unary(own, c[0]); });
  for (const auto& [name, fn] : {std::pair{"Add", Fn::kAdd},
                                 {"Sum", Fn::kAdd},
                                 {"Sub", Fn::kSub},
                                 {"Mul", Fn::kMul},
                                 {"Max", Fn::kMax},
                                 {"Min", Fn::kMin},
                                 {"Or", Fn::kMax},
                                 {"And", Fn::kMin},
                                 {"Equal", Fn::kEqual},
                                 {"Less", Fn::kLess},
                                 {"LessOrEqual", Fn::kLessEqual}}) {
    t.add(name, [own = fn](Call c) {
      Ref result = c[0];
      for (std::size_t i = 1; i < c.inputs.size(); ++i) result = c.b.binary(own, result, c[i]);
      return result;
    });
  }
  t.add("Greater", [](Call c) { return c.b.binary(Fn::kLess, c[1], c[0]); });
  t.add("GreaterOrEqual", [](Call c) { return c.b.binary(Fn::kLessEqual, c[1], c[0]); });
  t.add("Div", [](Call c) {
    const bool whole = c.b.value(c[0]).integer;
    Ref result = whole ? c.b.unary(Fn::kTrunc, c.b.binary(Fn::kDiv, c[0], c[1]))
                       : c.b.binary(Fn::kDiv, c[0], c[1]);
    c.b.value(result).integer = whole;
    return result;
  });
  t.add("Not", [](Call c) { return c.b.negation(c[0]); });
  t.add("IsNaN", [](Call c) { return c.b.negation(c.b.binary(Fn::kEqual, c[0], c[0])); });
  t.add("Where", [](Call c) { return c.b.where(c[0], c[1], c[2]); });
  t.add("Neg", [](Call c) { return c.b.binary(Fn::kMul, c[0], -1); });
  t.add("Reciprocal", [](Call c) { return c.b.reciprocal(c[0]); });
  t.add("Pow", [](Call c) { return c.b.power(c[0], c[1]); });
  t.add("Sin", [](Call c) { return c.b.mapped(c[0], [](double x) { return std::sin(x); }); });
  t.add("Cos", [](Call c) { return c.b.mapped(c[0], [](double x) { return std::cos(x); }); });
  t.add("Tanh", [](Call c) { return c.b.tanh(c[0]); });
  t.add("Gelu", [](Call c) { return c.b.gelu(c[0], c.text("approximate") == "tanh"); });
  t.add("LeakyRelu", [](Call c) { return c.b.leaky_relu(c[0], c.number("alpha", 0.01)); });
  t.add("HardSigmoid", [](Call c) {
    return c.b.hard_sigmoid(c[0], c.number("alpha", 0.2), c.number("beta", 0.5));
  });
  t.add("HardSwish", [](Call c) { return c.b.binary(Fn::kMul, c[0], c.b.hard_sigmoid(c[0])); });
  t.add("Clip", [](Call c) {
    Ref x = c[0];
    for (const auto& [input, name, fn] : {std::tuple{1, "min", Fn::kMax}, {2, "max", Fn::kMin}}) {
      if (c.optional(input) || c.has(name))
        x = c.has(name) ? c.b.binary(fn, x, c.number(name, 0)) : c.b.binary(fn, x, c[input]);
    }
    return x;
  });
  for (const auto& [name, fn] :
       {std::pair{"ReduceSum", Fn::kAdd}, {"ReduceMax", Fn::kMax}, {"ReduceMean", Fn::kDiv}}) {
    t.add(name, [own = fn](Call c) {
      const Ints axes = c.integers("axes", 1);
      const bool keep = c.integer("keepdims", 1) != 0;
      if (axes.empty() && c.integer("noop_with_empty_axes", 0) != 0) return c[0];
      return own == Fn::kDiv ? c.b.mean(c[0], axes, keep) : c.b.reduce(own, c[0], axes, keep);
    });
  }
  t.add("CumSum", cumulative_sum);
  t.add("QuantizeLinear", quantized);
  t.add("DequantizeLinear", dequantized);
}

void add_layers(Table& t) {
  t.add("Softmax", [](Call c) {
    return c.opset >= 13
               ? c.b.along(Op::kSoftmax, c[0], c.integer("axis", -1))
               : c.b.reshape(c.b.along(Op::kSoftmax, flattened(c, c.integer("axis", 1)), 1),
                             c.b.shape(c[0]));
  });
  t.add("MatMul", [](Call c) { return c.b.matmul(c[0], c[1]); });
  t.add("Gemm", [](Call c) {
    const auto scaled = [&](const Ref& x, const char* by) {
      return c.number(by, 1) == 1 ? x : c.b.binary(Fn::kMul, x, c.number(by, 1));
    };
    const Ref weight = scaled(c.integer("transB", 0) != 0 ? c[1] : c.b.swap(c[1], 0, 1), "alpha");
    return c.b.linear(c.integer("transA", 0) != 0 ? c.b.swap(c[0], 0, 1) : c[0], weight,
                      c.optional(2) ? Builder::Optional(scaled(c[2], "beta")) : std::nullopt);
  });
  t.add("Conv", [](Call c) {
    const Shape taps = c.b.shape(c[1]);
    c.b.require(taps.size() > 2, "its weights have no window");
    return c.b.convolve(c[0], c[1], c.optional(2), window_of(c, {taps.begin() + 2, taps.end()}),
                        c.b.shape_from({c.integer("group", 1)}).front());
  });
  t.add("BatchNormalization", [](Call c) {
    c.b.support(c.integer("training_mode", 0) == 0 && c.outputs == 1, "in training mode");
    return c.b.batch_norm(c[0], c[1], c[2], c[3], c[4], c.number("epsilon", 1e-5));
  });
  t.add("LayerNormalization", [](Call c) {
    return c.b.layer_norm(c[0], c.b.axis(c.integer("axis", -1), c[0].axes.size()), c[1],
                          c.optional(2), c.number("epsilon", 1e-5));
  });
  t.add("MaxPool", [](Call c) { return pooled(c, Fn::kMax); });
  t.add("AveragePool", [](Call c) { return pooled(c, Fn::kAdd); });
  t.add("GlobalMaxPool", [](Call c) { return c.b.adaptive_pool(Fn::kMax, c[0], {1}); });
  t.add("GlobalAveragePool", [](Call c) { return c.b.adaptive_pool(Fn::kAdd, c[0], {1}); });
}

}  // namespace

std::string_view onnx_type_name(std::int64_t type) {
  constexpr auto kNames = names("?", "F32", "U8", "I8", "U16", "I16", "I32", "I64", "?", "BOOL",
                                "F16", "F64", "U32", "U64", "?", "?", "BF16");
  return kNames.at(type > 0 && type < std::ssize(kNames) ? type : 0);
}

Ref OnnxCall::operator[](std::size_t input) const {
  b.require(optional(input).has_value(), fmt::format("it lacks input {}", input));
  return optional(input).value();
}

Ints OnnxCall::integers(const std::string& name, std::size_t input) const {
  return has(name)         ? attributes.at(name).integers
         : optional(input) ? b.integers((*this)[input])
                           : Ints();
}

std::int64_t quantized_type(const OnnxCall& call) {
  return call.optional(2) ? call.types.at(2) : call.integer("output_dtype", kOnnxUint8);
}

const Operators& onnx_operator_table() {
  static const Operators operators = [] {
    Table table;
    for (const auto add : {add_movement, add_arithmetic, add_layers}) add(table);
    return table.operators;
  }();
  return operators;
}

}  // namespace plangate::graph
