// SPDX-License-Identifier: Apache-2.0
// Lowers an exporter's operators to the graph's few ops. Axes may count from the end. Whatever does
// not fit is refused as `graph-invalid`, naming the operator in hand.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/graph/host_ops.h"

namespace plangate::graph {

using Ints = std::vector<std::int64_t>;
// As safetensors names it, such as "F32", "U8" or "BOOL".
using Type = std::string_view;
[[nodiscard]] inline bool is_float(Type type) { return type.find('F') != Type::npos; }
[[nodiscard]] inline bool is_counting(Type type) { return !is_float(type) && type != "BOOL"; }

// A tensor as the source graph sees it: its dimension i is the value's dimension axes[i]. So a
// transposition costs nothing until an op needs the order, and convolutions stay in NHWC.
struct Ref {
  std::size_t id = 0;
  Shape axes;

  bool operator==(const Ref&) const = default;
};

class Builder {
 public:
  Builder(std::string component, std::string origin);

  // Names what is made from now on.
  void at(std::string name, std::string op);
  void require(bool holds, std::string_view problem) const;
  // For an operator that is known, but not in this form.
  void support(bool holds, std::string_view form) const;

  [[nodiscard]] Ref input(const std::string& name, const Shape& shape, bool integer);
  [[nodiscard]] Ref constant(const Shape& shape, std::vector<float> values, bool integer = false);
  // From little-endian elements of a safetensors type. Integers of every width stay exact.
  [[nodiscard]] Ref stored(const Shape& shape, std::string_view type, Bytes bytes);
  [[nodiscard]] Ref scalar(double value, bool integer = false);
  [[nodiscard]] Ref filled(const Shape& shape, double value, bool integer = false) {
    return expand(scalar(value, integer), shape);
  }
  [[nodiscard]] Ref arange(double start, double end, double step, bool integer);
  void output(const std::string& name, const Ref& x);
  [[nodiscard]] Component finish();

  [[nodiscard]] Shape shape(const Ref& x) const;
  [[nodiscard]] Shape shape_from(const Ints& extents) const;
  [[nodiscard]] std::size_t axis(std::int64_t given, std::size_t rank) const;
  [[nodiscard]] Value& value(const Ref& x) { return component_.values[x.id]; }
  // Whether it follows from constants alone.
  [[nodiscard]] bool is_fixed(const Ref& x) const { return fixed_[x.id]; }
  // These refuse a tensor that is not fixed.
  [[nodiscard]] Data floats(const Ref& x);
  [[nodiscard]] Ints integers(const Ref& x);
  [[nodiscard]] Ref mapped(const Ref& x, const std::function<double(double)>& change);

  // Moving data.
  [[nodiscard]] Ref permute(const Ref& x, const Ints& order) const;
  [[nodiscard]] Ref swap(const Ref& x, std::int64_t a, std::int64_t b) const;
  // One extent may be -1.
  [[nodiscard]] Ref reshape(const Ref& x, const Ints& extents);
  [[nodiscard]] Ref reshape(const Ref& x, const Shape& to);
  [[nodiscard]] Ref flatten(const Ref& x, std::size_t first, std::size_t end);
  [[nodiscard]] Ref unsqueeze(const Ref& x, std::int64_t where);
  // Drops those of the axes that are 1; of all axes if none is given.
  [[nodiscard]] Ref squeeze(const Ref& x, const Ints& axes);
  [[nodiscard]] Ref expand(const Ref& x, const Shape& to);
  [[nodiscard]] Ref tile(const Ref& x, const Shape& repeats);
  // With Python's rules for the ends.
  [[nodiscard]] Ref slice(const Ref& x, std::int64_t along, std::int64_t start, std::int64_t end,
                          std::int64_t step = 1);
  [[nodiscard]] std::vector<Ref> split(const Ref& x, std::int64_t along, const Ints& sizes);
  [[nodiscard]] Ref concat(std::vector<Ref> parts, std::int64_t along);
  [[nodiscard]] Ref gather(const Ref& table, const Ref& indices, std::int64_t along);
  // Those places of one axis, in the layout that the tensor has.
  [[nodiscard]] Ref take(const Ref& x, const Ints& places, std::size_t along);
  // Each index chooses along one axis, and keeps its own place on the others.
  [[nodiscard]] Ref gather_elements(const Ref& table, const Ref& indices, std::int64_t along);
  // `ends` has each axis's count before, and then after. A negative count crops.
  [[nodiscard]] Ref pad(Ref x, const Ints& ends, const Ref& with);
  enum class Border { kReflect, kEdge, kWrap };
  [[nodiscard]] Ref pad(Ref x, const Ints& ends, Border border);

  // Arithmetic. Booleans are 0 and 1.
  [[nodiscard]] Ref unary(Fn fn, const Ref& x);
  [[nodiscard]] Ref binary(Fn fn, const Ref& a, const Ref& b);
  [[nodiscard]] Ref binary(Fn fn, const Ref& a, double b) {
    return binary(fn, a, scalar(b, value(a).integer && b == std::floor(b)));
  }
  [[nodiscard]] Ref where(const Ref& condition, const Ref& a, const Ref& b) {
    return elementwise({Op::kWhere}, {condition, a, b});
  }
  [[nodiscard]] Ref negation(const Ref& x) { return binary(Fn::kEqual, x, 0); }
  [[nodiscard]] Ref truth(const Ref& x) { return negation(negation(x)); }
  [[nodiscard]] Ref to_float(const Ref& x);
  [[nodiscard]] Ref clamp(const Ref& x, double low, double high) {
    return binary(Fn::kMin, binary(Fn::kMax, x, low), high);
  }
  [[nodiscard]] Ref reciprocal(const Ref& x) { return binary(Fn::kDiv, scalar(1), x); }
  [[nodiscard]] Ref gelu(const Ref& x, bool by_tanh);
  [[nodiscard]] Ref hard_sigmoid(const Ref& x, double slope = 1.0 / 6, double middle = 0.5);
  [[nodiscard]] Ref leaky_relu(const Ref& x, double slope) {
    return where(binary(Fn::kLess, x, 0), binary(Fn::kMul, x, slope), x);
  }
  [[nodiscard]] Ref power(const Ref& x, const Ref& exponent);
  // Over all axes if none is given.
  [[nodiscard]] Ref reduce(Fn fn, const Ref& x, const Ints& axes, bool keep, Type type = "F32");
  [[nodiscard]] Ref mean(const Ref& x, const Ints& axes, bool keep, Type type = "F32");
  [[nodiscard]] Ref log_softmax(const Ref& x, std::int64_t given);
  // kSoftmax or kCumSum.
  [[nodiscard]] Ref along(Op op, const Ref& x, std::int64_t given);

  // Arithmetic in a type: integers wrap, and their quotients are truncated.
  [[nodiscard]] Ref cast(const Ref& x, Type to);
  [[nodiscard]] Ref compute(Fn fn, const Ref& a, const Ref& b, Type type);
  // As Python's % and //.
  [[nodiscard]] Ref remainder(const Ref& a, const Ref& b, Type type);
  [[nodiscard]] Ref floor_divide(const Ref& a, const Ref& b, Type type);
  [[nodiscard]] Ref cumulative_sum(Ref x, std::int64_t given, Type type);
  [[nodiscard]] Ref matmul(const Ref& a, const Ref& b, Type type);

  // Layers, on NCHW or NCW.
  using Optional = std::optional<Ref>;
  [[nodiscard]] Ref layer_norm(const Ref& x, std::size_t first_axis, const Optional& weight,
                               const Optional& bias, double epsilon);
  [[nodiscard]] Ref batch_norm(const Ref& x, const Optional& weight, const Optional& bias,
                               const Ref& mean, const Ref& variance, double epsilon);
  [[nodiscard]] Ref matmul(const Ref& a, const Ref& b);
  // `weight` is [outputs][inputs].
  [[nodiscard]] Ref linear(const Ref& x, const Ref& weight, const Optional& bias);
  // For NCW, the window's first axis is left as it starts.
  [[nodiscard]] Ref convolve(const Ref& x, const Ref& weight, const Optional& bias, Window window,
                             std::size_t groups);
  // `weight` is [inputs][outputs of a group][taps]. `ends` is as pad's, and crops the full result.
  [[nodiscard]] Ref convolve_transposed(const Ref& x, const Ref& weight, const Optional& bias,
                                        const Window& window, std::size_t groups, const Ints& ends);
  // `weight` and `bias` are by channel.
  [[nodiscard]] Ref group_norm(const Ref& x, std::size_t groups, const Optional& weight,
                               const Optional& bias, double epsilon);
  // Shapes one number, or one for each channel, to broadcast over x.
  [[nodiscard]] Ref by_channel(const Ref& numbers, const Ref& x);
  [[nodiscard]] Ref pool(Fn fn, const Ref& x, const Window& window, bool round_up);
  [[nodiscard]] Ref adaptive_pool(Fn fn, const Ref& x, const Shape& to);
  // From a list of one number for each spatial axis, or one for all.
  [[nodiscard]] Window::Pair pair(const Ints& given, const Ref& x, std::size_t absent) const;

 private:
  std::size_t add(Value value, bool fixed);
  std::size_t emit(Node node, const Shape& to, bool channels_last = false);
  [[nodiscard]] Ref whole(std::size_t id) const;
  // A value in the tensor's own order.
  std::size_t plain(const Ref& x);
  [[nodiscard]] Ref strided(const Ref& x, const Shape& to, const Strides& strides,
                            std::int64_t offset);
  [[nodiscard]] Strides strides(const Ref& x) const;
  // A value in which the tensor lies as `like` does in its own.
  std::size_t arranged(Ref x, const Shape& axes);
  [[nodiscard]] Ref elementwise(Node node, const std::vector<Ref>& inputs);
  [[nodiscard]] Ref matrix(std::size_t x, const Ref& weight, const Optional& bias,
                           const std::optional<Window>& window, const Shape& to);
  [[nodiscard]] Shape windowed(const Shape& nhwc, const Window& window, std::size_t channels,
                               bool round_up) const;
  // By those counts that are negative.
  [[nodiscard]] Ref cropped(const Ref& x, std::int64_t along, std::int64_t before,
                            std::int64_t after);
  Data evaluate(std::size_t id);
  [[nodiscard]] Ref integer(Fn fn, const Ref& a, const Ref& b, Type type);
  // Whether the value may have more than its first term.
  [[nodiscard]] bool is_wide(const Node& node) const;
  // A later term is made when it is first wanted, by doing to the inputs' terms what made the
  // first.
  std::size_t term(std::size_t id, std::size_t which);

  Component component_;
  std::string origin_;
  std::string name_;
  std::string op_;
  std::map<std::string, std::size_t> names_;
  std::vector<bool> fixed_;
  std::map<std::size_t, std::size_t> makers_;  // The node that makes a value.
  std::map<std::size_t, Data> evaluated_;
  std::set<std::size_t> wide_;
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> terms_;
  std::map<std::pair<std::size_t, Shape>, std::size_t> plains_;
  ThreadPool pool_{1};
};

}  // namespace plangate::graph
