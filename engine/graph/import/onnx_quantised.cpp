// SPDX-License-Identifier: Apache-2.0
// Every form that ONNX Runtime quantises to. An operator on codes is lowered as its float operator
// between a dequantisation and a quantisation, so that its scales are kept as those of QDQ are.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/contract/contract.h"
#include "engine/graph/import/onnx.h"
#include "engine/graph/import/small_types.h"

namespace plangate::graph {
namespace {

using Call = const OnnxCall&;

const std::string kMicrosoft = "com.microsoft.";
// So many products of two centred 8-bit codes add up exactly in float32.
constexpr std::size_t kExactProducts = 256;

// A scale or a zero point, shaped to broadcast over `like` along that axis.
Ref spread_over(Call c, std::size_t input, const Ref& like, std::int64_t along) {
  Builder& b = c.b;
  if (!c.optional(input)) return b.scalar(0);
  const std::size_t rank = like.axes.size();
  if (const std::int64_t block = c.integer("block_size", 0); block > 0) {
    const std::size_t axis = b.axis(along, rank);
    Ints places(b.shape(like)[axis]);
    for (std::size_t i = 0; i < places.size(); ++i)
      places[i] = static_cast<std::int64_t>(i) / block;
    return b.take(c[input], places, axis);
  }
  if (elements(b.shape(c[input])) == 1) return b.reshape(c[input], Shape{});
  if (c[input].axes.size() > 1) return c[input];
  Ints shape(rank - b.axis(along, rank), 1);
  shape.front() = -1;
  return b.reshape(c[input], shape);
}

Ref to_codes(Builder& b, const Ref& x, const Ref& scale, const Ref& zero, Type type,
             bool saturates = true) {
  const SmallType* small = small_type(type);
  if (small != nullptr && is_float(type))
    return small->cast(b, b.binary(Fn::kAdd, b.binary(Fn::kDiv, x, scale), zero), saturates);
  b.support(small != nullptr || std::ranges::count(names("U8", "I8", "U16", "I16"), type) != 0,
            "to that type");
  const double count = small != nullptr ? 1 << small->bits : type.ends_with('8') ? 256 : 65536;
  const double least = type.starts_with('I') ? -count / 2 : 0;
  const Ref steps = b.unary(Fn::kRound, b.binary(Fn::kDiv, x, scale));
  return b.clamp(b.binary(Fn::kAdd, steps, zero), least, least + count - 1);
}

// The scale is that input, and the zero point is the next.
Ref quantized(Call c, const Ref& x, std::size_t scale, Type absent, std::int64_t along = 1) {
  const Type type = c.optional(scale + 1) ? c.type(scale + 1) : absent;
  return c.as(type,
              to_codes(c.b, x, spread_over(c, scale, x, along), spread_over(c, scale + 1, x, along),
                       type, c.integer("saturate", 1) != 0));
}

// The codes are that input, with their scale and zero point after it. An activation of 8 bits keeps
// its parameters, as those of int8.
Ref dequantized(Call c, std::size_t codes, std::int64_t along = 1) {
  const Ref scale = spread_over(c, codes + 1, c[codes], along);
  const Ref zero = spread_over(c, codes + 2, c[codes], along);
  Ref result = c.b.binary(Fn::kMul, c.b.binary(Fn::kSub, c[codes], zero), scale);
  const Type type = c.type(codes);
  if (c.b.is_fixed(result) || !scale.axes.empty() || !c.b.is_fixed(scale) || !c.b.is_fixed(zero) ||
      (type != "U8" && type != "I8"))
    return result;
  const Quant quant{c.b.floats(scale)->at(0),
                    static_cast<int>(std::clamp<std::int64_t>(
                        c.b.integers(zero).at(0) - (type == "U8" ? 128 : 0), -128, 127))};
  if (quant.scale >= contract::kMinStaticScale && quant.scale <= contract::kMaxStaticScale)
    c.b.value(result).quant = quant;
  return result;
}

// The codes, the scale and the zero point.
std::vector<Ref> quantized_by_range(Builder& b, const Ref& x) {
  const Ref below = b.binary(Fn::kMax, b.reduce(Fn::kMax, b.binary(Fn::kMul, x, -1), {}, false), 0);
  const Ref range =
      b.binary(Fn::kAdd, b.binary(Fn::kMax, b.reduce(Fn::kMax, x, {}, false), 0), below);
  const Ref scale = b.where(range, b.binary(Fn::kDiv, range, 255), b.scalar(1));
  const Ref zero = to_codes(b, below, scale, b.scalar(0), "U8");
  return {to_codes(b, x, scale, zero, "U8"), scale, zero};
}

// Another operator of the table, on these floats and with this call's attributes.
Ref in_floats(Call c, const char* op, std::vector<Builder::Optional> inputs) {
  OnnxCall inner = c;
  inner.types.assign(inputs.size(), "F32");
  inner.inputs = std::move(inputs);
  inner.opset = c.integer("opset", c.opset);
  return onnx_operator_table().at(op)(inner).front();
}

// An int32 bias counts in the product of the two scales, which are inputs 1 and 4.
Builder::Optional bias_of(Call c, std::size_t input) {
  if (!c.optional(input)) return std::nullopt;
  return c.b.binary(Fn::kMul, c[input], c.b.binary(Fn::kMul, c[1], c[4]));
}

Ref centred(Call c, std::size_t codes, std::size_t zero, std::int64_t along) {
  return c.b.binary(Fn::kSub, c[codes], spread_over(c, zero, c[codes], along));
}

// Adds product(first, end) over stretches of `count`, as int32.
template <class Product>
Ref in_stretches(Builder& b, std::size_t count, std::size_t stretch, const Product& product) {
  Ref sum = b.scalar(0, true);
  for (std::size_t first = 0; first < count; first += stretch)
    sum = b.compute(
        Fn::kAdd,
        product(static_cast<std::int64_t>(first), static_cast<std::int64_t>(first + stretch)), sum,
        "I32");
  return sum;
}

Ref integer_product(Builder& b, const Ref& x, const Ref& w) {
  return in_stretches(b, last_extent(b.shape(x)), kExactProducts,
                      [&](std::int64_t first, std::int64_t end) {
                        return b.matmul(b.slice(x, -1, first, end),
                                        b.slice(w, w.axes.size() == 1 ? 0 : -2, first, end));
                      });
}

Ref integer_convolution(Call c) {
  Builder& b = c.b;
  const Ref w = centred(c, 1, 3, 0);
  const Shape taps = b.shape(w);
  const std::size_t window = elements(taps) / std::max<std::size_t>(taps.at(0) * taps.at(1), 1);
  b.support(window != 0 && window <= kExactProducts, "with a window of over 256 taps");
  Ints grouped{-1, c.integer("group", 1), static_cast<std::int64_t>(taps[1])};
  const Shape from = b.shape(c[0]);
  for (std::size_t i = 2; i < from.size(); ++i)
    grouped.push_back(static_cast<std::int64_t>(from[i]));
  const Ref x = b.reshape(centred(c, 0, 2, 1), grouped);
  return c.as(
      "I32",
      in_stretches(b, taps[1], kExactProducts / window, [&](std::int64_t first, std::int64_t end) {
        return in_floats(c, "Conv",
                         {b.flatten(b.slice(x, 2, first, end), 1, 3), b.slice(w, 1, first, end)});
      }));
}

Ref with_bias(Call c, const Ref& x, std::size_t input) {
  return c.as("F32", c.optional(input) ? c.b.binary(Fn::kAdd, x, c[input]) : x);
}

// Each row of weights is blocks of codes, packed from the low bits up, and so are its zero points.
Ref product_of_blocks(Call c) {
  Builder& b = c.b;
  const std::int64_t bits = c.integer("bits", 4);
  b.support((bits == 2 || bits == 4 || bits == 8) && !c.optional(4),
            "in that width, or with groups by index");
  const std::int64_t rows = c.integer("N", 0);
  const Ref scales = b.reshape(c[2], Ints{rows, -1, 1});
  const auto blocks = static_cast<std::int64_t>(b.shape(scales)[1]);
  const auto unpacked = [&](const Ref& bytes) {
    std::vector<float> codes;
    const Data packed = b.floats(bytes);
    for (const float byte : *packed) {
      for (std::int64_t shift = 0; shift < 8; shift += bits)
        codes.push_back(static_cast<float>(static_cast<int>(byte) >> shift & ((1 << bits) - 1)));
    }
    const Shape shape{codes.size()};
    return b.reshape(b.constant(shape, std::move(codes)), Ints{rows, -1});
  };
  b.support(c.type(1) == "U8", "with weights that are not bytes");
  const Ref zero = !c.optional(3)
                       ? b.scalar(1 << (bits - 1))
                       : b.reshape(c.type(3) == "U8" ? b.slice(unpacked(c[3]), 1, 0, blocks) : c[3],
                                   Ints{rows, blocks, 1});
  const Ref weights =
      b.binary(Fn::kMul,
               b.binary(Fn::kSub, b.reshape(unpacked(c[1]), Ints{rows, blocks, -1}), zero), scales);
  return b.linear(c[0], b.slice(b.flatten(weights, 1, 3), 1, 0, c.integer("K", 0)), c.optional(5));
}

void add_conversions(OnnxTable& t) {
  for (const std::string& domain : {std::string(), kMicrosoft}) {
    t.add(domain + "QuantizeLinear", [](Call c) {
      const std::int64_t type = c.integer("output_dtype", 0);
      return quantized(c, c[0], 1, type == 0 ? "U8" : onnx_type_name(type), c.integer("axis", 1));
    });
    t.add(domain + "DequantizeLinear",
          [](Call c) { return c.as(c.type(1), dequantized(c, 0, c.integer("axis", 1))); });
  }
  t.operators["DynamicQuantizeLinear"] = [](Call c) {
    c.gives = {"U8", "F32", "U8"};
    return quantized_by_range(c.b, c[0]);
  };
}

void add_integer_products(OnnxTable& t) {
  t.add("MatMulInteger", [](Call c) {
    return c.as("I32", integer_product(c.b, centred(c, 0, 2, -2), centred(c, 1, 3, -1)));
  });
  t.add("ConvInteger", integer_convolution);
  t.add(kMicrosoft + "MatMulIntegerToFloat", [](Call c) {
    const Ref sums = integer_product(c.b, centred(c, 0, 4, -2), centred(c, 1, 5, -1));
    return with_bias(c, c.b.binary(Fn::kMul, sums, c.b.binary(Fn::kMul, c[2], c[3])), 6);
  });
  t.add(kMicrosoft + "DynamicQuantizeMatMul", [](Call c) {
    const std::vector<Ref> x = quantized_by_range(c.b, c[0]);
    const Ref sums = integer_product(c.b, c.b.binary(Fn::kSub, x[0], x[2]), centred(c, 1, 3, -1));
    return with_bias(c, c.b.binary(Fn::kMul, sums, c.b.binary(Fn::kMul, x[1], c[2])), 4);
  });
  t.add(kMicrosoft + "MatMulNBits", product_of_blocks);
}

void add_operators_on_codes(OnnxTable& t) {
  t.add("QLinearConv", [](Call c) {
    return quantized(c,
                     in_floats(c, "Conv", {dequantized(c, 0), dequantized(c, 3, 0), bias_of(c, 8)}),
                     6, c.type());
  });
  t.add("QLinearMatMul", [](Call c) {
    return quantized(c, c.b.matmul(dequantized(c, 0, -2), dequantized(c, 3, -1)), 6, c.type(), -2);
  });
  t.add(kMicrosoft + "QGemm", [](Call c) {
    Builder::Optional bias = bias_of(c, 6);
    if (bias) bias = c.b.binary(Fn::kMul, *bias, c.number("alpha", 1));
    const Ref y = in_floats(
        c, "Gemm",
        {dequantized(c, 0), dequantized(c, 3, c.integer("transB", 0) != 0 ? 0 : 1), bias});
    return c.optional(7) ? quantized(c, y, 7, c.type()) : c.as("F32", y);
  });
  for (const char* op : {"Add", "Mul"}) {
    t.add(kMicrosoft + "QLinear" + op, [op](Call c) {
      return quantized(c, in_floats(c, op, {dequantized(c, 0), dequantized(c, 3)}), 6, c.type());
    });
  }
  for (const char* op : {"Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"}) {
    t.add(kMicrosoft + "QLinear" + op, [op](Call c) {
      c.b.support(c.integer("channels_last", 0) == 0, "with channels last");
      return quantized(c, in_floats(c, op, {dequantized(c, 0)}), 3, c.type());
    });
  }
  t.add(kMicrosoft + "QLinearWhere", [](Call c) {
    return quantized(c, c.b.where(c[0], dequantized(c, 1), dequantized(c, 4)), 7, c.type(1));
  });
  t.add(kMicrosoft + "QLinearConcat", [](Call c) {
    std::vector<Builder::Optional> parts;
    for (std::size_t i = 2; i < c.inputs.size(); i += 3) parts.emplace_back(dequantized(c, i));
    return quantized(c, in_floats(c, "Concat", parts), 0, c.type(2));
  });
}

}  // namespace

void add_onnx_quantised(OnnxTable& t) {
  for (const auto add : {add_conversions, add_integer_products, add_operators_on_codes}) add(t);
}

}  // namespace plangate::graph
