// SPDX-License-Identifier: Apache-2.0
// Each op's rule for shapes. Importers and the reader of plans both answer to it.
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/graph.h"

namespace plangate::graph {
namespace {

constexpr std::size_t kMaxWindowNumber = 1 << 16;

Shape without_last(Shape shape, std::size_t count = 1) {
  shape.resize(shape.size() - std::min(count, shape.size()));
  return shape;
}

bool broadcasts_to(const Shape& from, const Shape& to) { return broadcast(from, to) == to; }

bool view_fits(const Node& node, const Shape& in, const Shape& out) {
  constexpr auto kMost = static_cast<std::int64_t>(kMaxElements);
  if (node.strides.size() != out.size() || node.offset < 0 || node.offset > kMost) return false;
  std::int64_t low = node.offset;
  std::int64_t high = node.offset;
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (node.strides[i] < -kMost || node.strides[i] > kMost) return false;
    (node.strides[i] < 0 ? low : high) += node.strides[i] * static_cast<std::int64_t>(out[i] - 1);
  }
  return low >= 0 && high < static_cast<std::int64_t>(elements(in));
}

bool window_fits(const Window& window, const Shape& in, const Shape& out) {
  for (const Window::Pair& pair : {window.kernel, window.stride, window.dilation}) {
    if (std::ranges::min(pair) == 0 || std::ranges::max(pair) > kMaxWindowNumber) return false;
  }
  return std::ranges::max(window.before) <= kMaxWindowNumber &&
         std::ranges::max(window.after) <= kMaxWindowNumber && in.size() == 4 && out.size() == 4 &&
         in[0] == out[0];
}

bool matrix_fits(const Node& node, std::span<const Shape> in, const Shape& out) {
  if (in.size() < 3 || in.size() > 4 || in[0].empty() || out.empty() || node.fn >= Fn::kAdd)
    return false;
  if (node.window ? !window_fits(*node.window, in[0], out)
                  : without_last(in[0]) != without_last(out))
    return false;
  const std::size_t taps = node.window ? node.window->kernel[0] * node.window->kernel[1] : 1;
  return in[1] == Shape{out.back(), taps * in[0].back()} && in[2] == Shape{out.back()} &&
         (in.size() == 3 || in[3] == out);
}

bool concat_fits(std::size_t axis, std::span<const Shape> in, const Shape& out) {
  if (axis >= out.size()) return false;
  std::size_t total = 0;
  for (Shape part : in) {
    if (part.size() != out.size()) return false;
    total += std::exchange(part[axis], out[axis]);
    if (part != out) return false;
  }
  return total == out[axis];
}

bool gather_fits(std::size_t axis, const Shape& table, const Shape& indices, const Shape& out) {
  if (axis >= table.size()) return false;
  Shape expected = table;
  expected.insert(expected.erase(expected.begin() + static_cast<std::ptrdiff_t>(axis)),
                  indices.begin(), indices.end());
  return expected == out;
}

bool matmul_fits(const Shape& a, const Shape& b, const Shape& out) {
  const std::size_t rank = out.size();
  return rank >= 2 && a.size() == rank && b.size() == rank &&
         without_last(a) == without_last(out) && without_last(b, 2) == without_last(out, 2) &&
         a.back() == b[rank - 2] && b.back() == out.back();
}

bool fits(const Node& node, std::span<const Shape> in, const Shape& out) {
  const bool one = in.size() == 1;
  const bool sums_or_maxes = node.fn == Fn::kAdd || node.fn == Fn::kMax;
  const auto all_broadcast = [&] {
    return std::ranges::all_of(in, [&](const Shape& each) { return broadcasts_to(each, out); });
  };
  switch (node.op) {
    case Op::kUnary:
      return one && node.fn < Fn::kAdd && in[0] == out;
    case Op::kBinary:
      return in.size() == 2 && node.fn >= Fn::kAdd && all_broadcast();
    case Op::kInteger:
      return in.size() == 2 * kTerms && node.fn >= Fn::kAdd && all_broadcast();
    case Op::kWhere:
      return in.size() == 3 && all_broadcast();
    case Op::kView:
      return one && view_fits(node, in[0], out);
    case Op::kReshape:
      return one && elements(in[0]) == elements(out);
    case Op::kConcat:
      return concat_fits(node.axis, in, out);
    case Op::kGather:
      return in.size() == 2 && gather_fits(node.axis, in[0], in[1], out);
    case Op::kReduce:
      return one && sums_or_maxes && without_last(in[0]) == out;
    case Op::kCumSum:
    case Op::kSoftmax:
      return one && in[0] == out;
    case Op::kLayerNorm:
      return in.size() == 3 && in[0] == out && in[1] == Shape{last_extent(out)} && in[2] == in[1];
    case Op::kMatMul:
      return in.size() == 2 && matmul_fits(in[0], in[1], out);
    case Op::kPool:
      return one && sums_or_maxes && node.window && window_fits(*node.window, in[0], out) &&
             in[0][3] == out[3];
    case Op::kMatrix:
      return matrix_fits(node, in, out);
  }
  return false;
}

}  // namespace

std::optional<std::string> problem_with(const Component& component, const Node& node) {
  std::vector<Shape> in;
  std::vector<std::string> shown;
  for (const std::size_t id : node.inputs) {
    const Value& value = component.values.at(id);
    if (value.is_matrix != (node.op == Op::kMatrix && in.size() == 1))
      return "a matrix can only be a matrix op's second input";
    if (elements(value.shape) == 0) return fmt::format("{} is empty", value.name);
    in.push_back(value.shape);
    shown.push_back(show(value.shape));
  }
  const Shape& out = component.values.at(node.output).shape;
  if (out.size() > kMaxRank || elements(out) == 0 || elements(out) > kMaxElements)
    return fmt::format("a value is {}, and must have 1 to {} elements in up to {} dimensions",
                       show(out), kMaxElements, kMaxRank);
  if (fits(node, in, out)) return std::nullopt;
  return fmt::format("{} cannot make {} of {}", name_of(node.op), show(out), join(shown, " and "));
}

}  // namespace plangate::graph
