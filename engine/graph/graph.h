// SPDX-License-Identifier: Apache-2.0
// The one form that exported graphs end in. docs/graphs.md describes it. Every value is held as
// float32, an integer as up to three that add up to it, and every shape is static.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/container/container.h"

namespace plangate::graph {

using Shape = std::vector<std::size_t>;
using Strides = std::vector<std::int64_t>;
using Floats = std::span<const float>;
using Data = std::shared_ptr<const std::vector<float>>;

inline constexpr std::size_t kMaxRank = 8;
inline constexpr std::size_t kMaxElements = std::size_t{1} << 29;
inline constexpr std::size_t kMaxNodes = 1 << 18;

// Saturates.
[[nodiscard]] std::size_t elements(const Shape& shape);
[[nodiscard]] inline std::size_t last_extent(const Shape& shape) {
  return shape.empty() ? 1 : shape.back();
}
[[nodiscard]] Strides strides_of(const Shape& shape);
// Nothing if they do not broadcast.
[[nodiscard]] std::optional<Shape> broadcast(const Shape& a, const Shape& b);
// "[1, 3, 224, 224]"
[[nodiscard]] std::string show(const Shape& shape);

// real = (code - zero_point) * scale
struct Quant {
  float scale = 1;
  int zero_point = 0;

  bool operator==(const Quant&) const = default;
};

struct Value {
  std::string name;
  Shape shape;
  bool integer = false;
  bool channels_last = false;  // It is NHWC, where the source graph has NCHW.
  bool is_matrix = false;      // A matrix op's own weights, [outputs][inputs].
  std::optional<Quant> quant;
  // A constant has `data`, or for a matrix in a pack, `stored`.
  Data data;
  std::shared_ptr<const Container> container;
  const StoredTensor* stored = nullptr;

  [[nodiscard]] bool is_constant() const { return data != nullptr || stored != nullptr; }
  [[nodiscard]] bool is_quantised() const {
    return stored != nullptr && plangate::is_quantised(stored->info.format.kind);
  }
};

enum class Op {
  kUnary,
  kBinary,
  kWhere,
  kView,
  kReshape,
  kConcat,
  kGather,
  kReduce,
  kCumSum,
  kSoftmax,
  kLayerNorm,
  kMatMul,
  kPool,
  kMatrix,
  kInteger
};
constexpr auto enum_names(Op /*unused*/) {
  return names("unary", "binary", "where", "view", "reshape", "concat", "gather", "reduce",
               "cumsum", "softmax", "layer_norm", "matmul", "pool", "matrix", "integer");
}

// Those before kAdd take one operand. `reduce` and `pool` take kAdd or kMax.
enum class Fn {
  kIdentity,
  kRelu,
  kGelu,
  kSilu,
  kSigmoid,
  kExp,
  kErf,
  kSqrt,
  kAbs,
  kFloor,
  kTrunc,
  kRound,
  kLog,
  kTanh,
  kToF16,
  kToBf16,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kPow,
  kMod,
  kMax,
  kMin,
  kEqual,
  kLess,
  kLessEqual
};
constexpr auto enum_names(Fn /*unused*/) {
  return names("identity", "relu", "gelu", "silu", "sigmoid", "exp", "erf", "sqrt", "abs", "floor",
               "trunc", "round", "log", "tanh", "to_f16", "to_bf16", "add", "sub", "mul", "div",
               "pow", "mod", "max", "min", "equal", "less", "less_equal");
}

enum class Part { kPreamble, kBody, kPostamble };
constexpr auto enum_names(Part /*unused*/) { return names("preamble", "body", "postamble"); }

// Over the height and width of an NHWC value.
struct Window {
  using Pair = std::array<std::size_t, 2>;

  // Where tap k of output o falls on that axis. It may be outside the value.
  [[nodiscard]] std::int64_t place(std::size_t axis, std::size_t o, std::size_t k) const {
    return static_cast<std::int64_t>(o * stride[axis] + k * dilation[axis]) -
           static_cast<std::int64_t>(before[axis]);
  }

  Pair kernel{1, 1};
  Pair stride{1, 1};
  Pair dilation{1, 1};
  Pair before{};
  Pair after{};
  bool counts_padding = false;  // In an average's divisor.
};

// An integer is the sum of this many floats, each the nearest to what the earlier ones leave.
inline constexpr std::size_t kTerms = 3;

// What an integer op wraps its result to, and which term of that it gives.
struct IntegerResult {
  std::size_t bits = 64;
  bool is_signed = true;
  std::size_t term = 0;
};

// An integer op's inputs are the terms of one operand, and then those of the other.
// A matrix op's inputs are x, its weights, a bias and perhaps a residual; `fn` is its activation.
struct Node {
  Op op;
  std::vector<std::size_t> inputs;
  std::size_t output = 0;
  Fn fn = Fn::kIdentity;
  std::size_t axis = 0;          // concat, gather
  Strides strides;               // view
  std::int64_t offset = 0;       // view
  float epsilon = 0;             // layer_norm
  std::optional<Window> window;  // pool, and a matrix op that is a convolution
  IntegerResult integer;
  Part part = Part::kBody;
};

enum class BufferType { kFloat32, kBf16, kInt8 };
constexpr auto enum_names(BufferType /*unused*/) { return names("float32", "bf16", "int8"); }

// A named way in or out: of the whole component, or at an edge, of its body.
struct Port {
  std::string name;
  std::size_t value = 0;
  bool nhwc = false;  // The value is the NHWC form of the tensor that the name stands for.
  BufferType buffer = BufferType::kFloat32;  // At an edge.
};

struct Component {
  [[nodiscard]] const Shape& shape(std::size_t value) const { return values[value].shape; }
  // As the source graph has it.
  [[nodiscard]] Shape shape(const Port& port) const;
  [[nodiscard]] bool is_quantised() const {
    return std::ranges::any_of(values, &Value::is_quantised);
  }
  // Refuses a name that has none, whatever the reason: there are no defaults.
  [[nodiscard]] Quant quant_of(std::string_view tensor) const;

  std::string name;
  std::vector<Value> values;
  std::vector<Node> nodes;  // In order of execution, and so of part.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> input_edges;  // One for each input.
  std::vector<Port> output_edges;
};

enum class Filter { kBilinear, kBicubic, kNearest };
constexpr auto enum_names(Filter /*unused*/) { return names("bilinear", "bicubic", "nearest"); }

// From an image to an input: resize, crop the centre, divide by 255, and normalise.
struct Preprocessing {
  std::size_t shorter_side = 0;  // 0 stretches the image to the input's size.
  Filter filter = Filter::kBilinear;
  std::vector<float> mean;
  std::vector<float> deviation;
  bool bgr = false;
  bool crop_rounds_down = false;  // Where the margin is odd. Otherwise it rounds to even.
};

struct Model {
  // An empty name stands for the only one.
  [[nodiscard]] const Component& component(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> component_names() const;

  std::vector<Component> components;
  std::size_t max_rows = 128;  // In one launch.
  std::optional<Preprocessing> preprocessing;
  std::vector<std::string> labels;
  Json inference =
      Json::object();  // Settings of the `inference:` block, under those given at run time.
};

// What is wrong with a node's shapes and settings, if anything. A node with no problem cannot make
// an op read or write out of bounds.
[[nodiscard]] std::optional<std::string> problem_with(const Component& component, const Node& node);
// A constant's values, decoded if it is stored.
[[nodiscard]] Data data_of(const Value& value);

}  // namespace plangate::graph
