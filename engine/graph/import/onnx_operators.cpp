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

#include "engine/graph/import/onnx.h"
#include "engine/graph/import/small_types.h"

namespace plangate::graph {
namespace {

using Call = const OnnxCall&;
using Operators = std::map<std::string, OnnxOperator>;

double scalar_in(Call c, std::size_t input) { return c.b.floats(c[input])->at(0); }

Ref sliced(Call c) {
  const Ints starts = c.integers("starts", 1);
  const Ints ends = c.integers("ends", 2);
  const Ints axes = c.integers("axes", 3);
  const Ints steps = c.integers("steps", 4);
  Ref x = c[0];
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::size_t axis =
        c.b.axis(axes.empty() ? static_cast<std::int64_t>(i) : axes.at(i), x.axes.size());
    // Unlike Python, it takes the first element when it walks back from before the start.
    const std::int64_t start = std::max(starts[i], -static_cast<std::int64_t>(c.b.shape(x)[axis]));
    x = c.b.slice(x, static_cast<std::int64_t>(axis), start, ends.at(i),
                  steps.empty() ? 1 : steps.at(i));
  }
  return x;
}

Ref constant(Call c) {
  c.b.require(c.attributes.size() == 1, "it needs one value");
  const auto& [name, value] = *c.attributes.begin();
  if (value.tensor) return c.as(value.type, *value.tensor);
  c.b.support(name.starts_with("value_int") || name.starts_with("value_float"), "of " + name);
  const bool whole = name.starts_with("value_int");
  const Type type = whole ? "I64" : "F32";
  const Shape shape =
      name.ends_with('s') ? Shape{value.integers.size() + value.numbers.size()} : Shape{};
  return c.as(type,
              c.b.stored(shape, type, whole ? bytes_of(value.exact) : bytes_of(value.numbers)));
}

Ref padded(Call c) {
  const Ints given = c.integers("pads", 1);
  const Ints axes = c.integers("axes", 3);
  const std::size_t rank = c[0].axes.size();
  Ints ends = axes.empty() ? given : Ints(2 * rank);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    ends[c.b.axis(axes[i], rank)] = given.at(i);
    ends[rank + c.b.axis(axes[i], rank)] = given.at(axes.size() + i);
  }
  const std::string mode = c.text("mode", "constant");
  if (mode == "constant")
    return c.b.pad(c[0], ends,
                   c.optional(2) ? c[2] : c.b.scalar(c.number("value", 0), !is_float(c.type())));
  const std::map<std::string, Builder::Border> borders{{"reflect", Builder::Border::kReflect},
                                                       {"edge", Builder::Border::kEdge},
                                                       {"wrap", Builder::Border::kWrap}};
  c.b.support(borders.contains(mode), "in mode " + mode);
  return c.b.pad(c[0], ends, borders.at(mode));
}

Ref cast_to(Call c, Type type) {
  c.b.support(type != "?", "to that type");
  if (const SmallType* small = small_type(type))
    return c.as(type, small->cast(c.b, c[0], c.integer("saturate", 1) != 0));
  return c.as(type, type == c.type() && !is_float(type) ? c[0] : c.b.cast(c[0], type));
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
  return flipped(
      c.b.cumulative_sum(c.b.pad(flipped(c[0]), shift, c.b.scalar(0, true)), axis, c.type()));
}

void add_movement(OnnxTable& t) {
  t.add("Identity", [](Call c) { return c[0]; });
  t.add("Dropout", [](Call c) {
    c.b.support(!c.optional(2) || scalar_in(c, 2) == 0, "in training mode");
    return c[0];
  });
  t.add("Constant", constant);
  t.add("ConstantOfShape", [](Call c) {
    const Builder::Optional value = c.has("value") ? c.attributes.at("value").tensor : std::nullopt;
    return c.as(value ? c.attributes.at("value").type : "F32",
                c.b.expand(value ? c.b.reshape(*value, Shape{}) : c.b.scalar(0),
                           c.b.shape_from(c.b.integers(c[0]))));
  });
  t.add("Range", [](Call c) {
    return c.b.arange(scalar_in(c, 0), scalar_in(c, 1), scalar_in(c, 2), c.b.value(c[0]).integer);
  });
  t.add("Shape", [](Call c) {
    const Shape shape = c.b.shape(c[0]);
    return c.as("I64", c.b.slice(c.b.stored({shape.size()}, "I64", bytes_of(shape)), 0,
                                 c.integer("start", 0), c.integer("end", kMaxRank)));
  });
  t.add("Cast", [](Call c) { return cast_to(c, onnx_type_name(c.integer("to", 0))); });
  t.add("CastLike", [](Call c) { return cast_to(c, c.type(1)); });
  t.add("Reshape", [](Call c) {
    Ints to = c.integers("shape", 1);
    for (std::size_t i = 0; i < to.size() && c.integer("allowzero", 0) == 0; ++i)
      to[i] = to[i] == 0 ? static_cast<std::int64_t>(c.b.shape(c[0]).at(i)) : to[i];
    return c.b.reshape(c[0], to);
  });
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
  t.add("Pad", padded);
  t.add("GatherElements",
        [](Call c) { return c.b.gather_elements(c[0], c[1], c.integer("axis", 0)); });
  t.operators["Split"] = [](Call c) {
    const std::int64_t axis = c.integer("axis", 0);
    const Ints given = c.integers("split", 1);
    const std::size_t each = ceil_div(c.b.shape(c[0])[c.b.axis(axis, c[0].axes.size())], c.outputs);
    return c.b.split(c[0], axis,
                     given.empty() ? Ints(c.outputs, static_cast<std::int64_t>(each)) : given);
  };
}

void add_arithmetic(OnnxTable& t) {
  for (const auto& [name, fn] : {std::pair{"Relu", Fn::kRelu},
                                 {"Sigmoid", Fn::kSigmoid},
                                 {"Exp", Fn::kExp},
                                 {"Erf", Fn::kErf},
                                 {"Sqrt", Fn::kSqrt},
                                 {"Log", Fn::kLog},
                                 {"Tanh", Fn::kTanh},
                                 {"Floor", Fn::kFloor},
                                 {"Round", Fn::kRound}})
    t.add(name, [own = fn](Call c) { return c.b.unary(own, c[0]); });
  for (const auto& [name, fn] : {std::pair{"Add", Fn::kAdd},
                                 {"Sum", Fn::kAdd},
                                 {"Sub", Fn::kSub},
                                 {"Mul", Fn::kMul},
                                 {"Div", Fn::kDiv},
                                 {"Max", Fn::kMax},
                                 {"Min", Fn::kMin},
                                 {"Or", Fn::kMax},
                                 {"And", Fn::kMin},
                                 {"Equal", Fn::kEqual},
                                 {"Less", Fn::kLess},
                                 {"LessOrEqual", Fn::kLessEqual}}) {
    t.add(name, [own = fn](Call c) {
      Ref result = c[0];
      for (std::size_t i = 1; i < c.inputs.size(); ++i)
        result = c.b.compute(own, result, c[i], c.type());
      return c.as(own >= Fn::kEqual ? "BOOL" : c.type(), result);
    });
  }
  t.add("Greater", [](Call c) { return c.as("BOOL", c.b.binary(Fn::kLess, c[1], c[0])); });
  t.add("GreaterOrEqual",
        [](Call c) { return c.as("BOOL", c.b.binary(Fn::kLessEqual, c[1], c[0])); });
  t.add("Mod", [](Call c) {
    return c.integer("fmod", 0) != 0 ? c.b.compute(Fn::kMod, c[0], c[1], c.type())
                                     : c.b.remainder(c[0], c[1], c.type());
  });
  t.add("Not", [](Call c) { return c.b.negation(c[0]); });
  t.add("Xor", [](Call c) { return c.b.negation(c.b.binary(Fn::kEqual, c[0], c[1])); });
  t.add("IsNaN",
        [](Call c) { return c.as("BOOL", c.b.negation(c.b.binary(Fn::kEqual, c[0], c[0]))); });
  t.add("Where", [](Call c) { return c.as(c.type(1), c.b.where(c[0], c[1], c[2])); });
  t.add("Abs", [](Call c) {
    const Ref size = c.b.unary(Fn::kAbs, c[0]);
    return is_float(c.type()) ? size : c.b.cast(size, c.type());
  });
  t.add("Neg", [](Call c) { return c.b.compute(Fn::kMul, c[0], c.b.scalar(-1, true), c.type()); });
  t.add("Ceil", [](Call c) {
    return c.b.binary(Fn::kMul, c.b.unary(Fn::kFloor, c.b.binary(Fn::kMul, c[0], -1)), -1);
  });
  t.add("Reciprocal", [](Call c) { return c.b.reciprocal(c[0]); });
  t.add("Pow", [](Call c) {
    return is_counting(c.type()) && is_float(c.type(1))
               ? c.b.cast(c.b.power(c[0], c[1]), c.type())
               : c.b.compute(Fn::kPow, c[0], c[1], c.type());
  });
  t.add("PRelu", [](Call c) {
    return c.b.where(c.b.binary(Fn::kLess, c[0], 0), c.b.compute(Fn::kMul, c[0], c[1], c.type()),
                     c[0]);
  });
  t.add("Sin", [](Call c) { return c.b.mapped(c[0], [](double x) { return std::sin(x); }); });
  t.add("Cos", [](Call c) { return c.b.mapped(c[0], [](double x) { return std::cos(x); }); });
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
}

void add_reductions(OnnxTable& t) {
  const auto reduced = [](Call c, Fn fn, const Ref& x) {
    const Ints axes = c.integers("axes", 1);
    const bool keep = c.integer("keepdims", 1) != 0;
    if (axes.empty() && c.integer("noop_with_empty_axes", 0) != 0) return x;
    return fn == Fn::kDiv ? c.b.mean(x, axes, keep, c.type())
                          : c.b.reduce(fn, x, axes, keep, c.type());
  };
  for (const auto& [name, fn] : {std::pair{"ReduceSum", Fn::kAdd},
                                 {"ReduceMax", Fn::kMax},
                                 {"ReduceMin", Fn::kMin},
                                 {"ReduceProd", Fn::kMul},
                                 {"ReduceMean", Fn::kDiv}})
    t.add(name, [=, own = fn](Call c) { return reduced(c, own, c[0]); });
  const auto squares = [=](Call c) {
    return reduced(c, Fn::kAdd, c.b.compute(Fn::kMul, c[0], c[0], c.type()));
  };
  t.add("ReduceSumSquare", squares);
  t.add("ReduceL1", [=](Call c) { return reduced(c, Fn::kAdd, c.b.unary(Fn::kAbs, c[0])); });
  t.add("ReduceL2", [=](Call c) {
    const Ref length = c.b.unary(Fn::kSqrt, squares(c));
    return is_float(c.type()) ? length : c.b.cast(length, c.type());
  });
  t.add("CumSum", cumulative_sum);
}

}  // namespace

Type onnx_type_name(std::int64_t type) {
  constexpr auto kNames =
      names("?", "F32", "U8", "I8", "U16", "I16", "I32", "I64", "?", "BOOL", "F16", "F64", "U32",
            "U64", "?", "?", "BF16", "F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "U4", "I4",
            "F4", "?", "U2", "I2");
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

const Operators& onnx_operator_table() {
  static const Operators operators = [] {
    OnnxTable table;
    for (const auto add :
         {add_movement, add_arithmetic, add_reductions, add_onnx_layers, add_onnx_quantised})
      add(table);
    return table.operators;
  }();
  return operators;
}

}  // namespace plangate::graph
