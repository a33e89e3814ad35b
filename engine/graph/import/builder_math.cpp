// SPDX-License-Identifier: Apache-2.0
// Arithmetic, and layers.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/graph/import/builder.h"

namespace plangate::graph {
namespace {

Ints as_ints(const Shape& shape) { return {shape.begin(), shape.end()}; }

}  // namespace

Ref Builder::unary(Fn fn, const Ref& x) {
  if (wide_.contains(x.id)) {
    if (fn >= Fn::kFloor && fn <= Fn::kRound) return x;
    if (fn == Fn::kRelu) return binary(Fn::kMax, x, 0);
    if (fn == Fn::kAbs) return binary(Fn::kMax, x, integer(Fn::kSub, scalar(0, true), x, "I64"));
  }
  Ref result = elementwise({.op = Op::kUnary, .fn = fn}, {x});
  if ((fn >= Fn::kGelu && fn <= Fn::kSqrt) || fn >= Fn::kLog) value(result).integer = false;
  return result;
}

Ref Builder::binary(Fn fn, const Ref& a, const Ref& b) {
  const bool orders_wide_integers = fn >= Fn::kMax && value(a).integer && value(b).integer &&
                                    (wide_.contains(a.id) || wide_.contains(b.id));
  return orders_wide_integers ? integer(fn, a, b, "I64")
                              : elementwise({.op = Op::kBinary, .fn = fn}, {a, b});
}

Ref Builder::to_float(const Ref& x) {
  if (!value(x).integer) return x;
  Ref result = unary(Fn::kIdentity, x);
  value(result).integer = false;
  return result;
}

Ref Builder::gelu(const Ref& x, bool by_tanh) {
  if (!by_tanh) return unary(Fn::kGelu, x);
  constexpr double kTwiceRootTwoOverPi = 1.5957691216057308;
  const Ref slope =
      binary(Fn::kAdd, binary(Fn::kMul, binary(Fn::kMul, x, x), 0.044715 * kTwiceRootTwoOverPi),
             kTwiceRootTwoOverPi);
  return binary(Fn::kMul, x, unary(Fn::kSigmoid, binary(Fn::kMul, x, slope)));
}

Ref Builder::hard_sigmoid(const Ref& x, double slope, double middle) {
  return clamp(binary(Fn::kAdd, binary(Fn::kMul, x, slope), middle), 0, 1);
}

// Squares and cubes are products, as PyTorch and ONNX Runtime make them.
Ref Builder::power(const Ref& x, const Ref& exponent) {
  const bool is_one_number =
      is_fixed(exponent) && exponent.axes.size() <= x.axes.size() && elements(shape(exponent)) == 1;
  const float count = is_one_number ? floats(exponent)->front() : 0;
  if (count != 2 && count != 3) return binary(Fn::kPow, to_float(x), exponent);
  const Ref square = binary(Fn::kMul, x, x);
  return count == 2 ? square : binary(Fn::kMul, square, x);
}

Ref Builder::reduce(Fn fn, const Ref& x, const Ints& axes, bool keep, Type type) {
  const Shape from = shape(x);
  std::set<std::size_t> chosen;
  for (const std::int64_t given : axes)
    chosen.insert(axis(given, std::max<std::size_t>(from.size(), 1)));
  Ints order;
  Ints reduced;
  Shape kept;
  Shape to;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const bool goes = axes.empty() || chosen.contains(i);
    (goes ? reduced : order).push_back(static_cast<std::int64_t>(i));
    if (!goes) kept.push_back(from[i]);
    if (!goes || keep) to.push_back(goes ? 1 : from[i]);
  }
  order.insert(order.end(), reduced.begin(), reduced.end());
  Ref rows = flatten(permute(x, order), kept.size(), from.size());
  support(elements(from) != 0, "over nothing");
  if (!is_counting(type) && (fn == Fn::kAdd || fn == Fn::kMax))
    return reshape(whole(emit({.op = Op::kReduce, .inputs = {plain(rows)}, .fn = fn}, kept)), to);
  for (auto count = static_cast<std::int64_t>(shape(rows).back()); count > 1; count -= count / 2) {
    const std::vector<Ref> parts = split(rows, -1, {count / 2, count / 2, count % 2});
    rows = concat({compute(fn, parts[0], parts[1], type), parts[2]}, -1);
  }
  return reshape(rows, to);
}

Ref Builder::mean(const Ref& x, const Ints& axes, bool keep, Type type) {
  const Ref sum = reduce(Fn::kAdd, x, axes, keep, type);
  const std::size_t count = elements(shape(x)) / elements(shape(sum));
  return compute(Fn::kDiv, sum, scalar(static_cast<double>(count), is_counting(type)), type);
}

Ref Builder::log_softmax(const Ref& x, std::int64_t given) {
  const Ref lowered = binary(Fn::kSub, x, reduce(Fn::kMax, x, {given}, true));
  return binary(Fn::kSub, lowered,
                unary(Fn::kLog, reduce(Fn::kAdd, unary(Fn::kExp, lowered), {given}, true)));
}

Ref Builder::along(Op op, const Ref& x, std::int64_t given) {
  const Ref last = swap(x, given, -1);
  return swap(whole(emit({op, {plain(last)}}, shape(last))), given, -1);
}

Ref Builder::layer_norm(const Ref& x, std::size_t first_axis, const Optional& weight,
                        const Optional& bias, double epsilon) {
  const Shape from = shape(x);
  const Ref rows = flatten(x, first_axis, from.size());
  const Shape normed(from.data() + first_axis, from.data() + from.size());
  const auto operand = [&](const Optional& given, double absent) {
    return plain(
        reshape(given ? expand(*given, normed) : filled(normed, absent), Shape{elements(normed)}));
  };
  require(epsilon >= 0 && epsilon <= 1e30, "its epsilon is out of range");
  return reshape(whole(emit({.op = Op::kLayerNorm,
                             .inputs = {plain(rows), operand(weight, 1), operand(bias, 0)},
                             .epsilon = static_cast<float>(epsilon)},
                            shape(rows))),
                 from);
}

Ref Builder::batch_norm(const Ref& x, const Optional& weight, const Optional& bias, const Ref& mean,
                        const Ref& variance, double epsilon) {
  const Ref scale = binary(Fn::kDiv, weight ? *weight : scalar(1),
                           unary(Fn::kSqrt, binary(Fn::kAdd, variance, epsilon)));
  const Ref shift = binary(Fn::kSub, bias ? *bias : scalar(0), binary(Fn::kMul, mean, scale));
  return binary(Fn::kAdd, binary(Fn::kMul, x, by_channel(scale, x)), by_channel(shift, x));
}

Ref Builder::by_channel(const Ref& numbers, const Ref& x) {
  require(x.axes.size() >= 2, "it needs channels");
  Ints extents(x.axes.size() - 1, 1);
  extents.front() = -1;
  return reshape(numbers, extents);
}

Ref Builder::group_norm(const Ref& x, std::size_t groups, const Optional& weight,
                        const Optional& bias, double epsilon) {
  const Shape from = shape(x);
  require(from.size() >= 2 && groups != 0 && from[1] % groups == 0,
          "its channels do not fit its groups");
  const Ref rows = reshape(x, Ints{static_cast<std::int64_t>(from[0] * groups), -1});
  Ref result = reshape(layer_norm(rows, 1, std::nullopt, std::nullopt, epsilon), from);
  if (weight) result = binary(Fn::kMul, result, by_channel(*weight, x));
  return bias ? binary(Fn::kAdd, result, by_channel(*bias, x)) : result;
}

Ref Builder::matmul(const Ref& a, const Ref& b) {
  require(!a.axes.empty() && !b.axes.empty(), "it cannot take a scalar");
  if (b.axes.size() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), {-1});
  if (b.axes.size() == 2 && is_fixed(b) && !is_fixed(a))
    return linear(a, swap(b, 0, 1), std::nullopt);
  if (a.axes.size() == 1) return squeeze(matmul(unsqueeze(a, 0), b), {-2});
  const Shape left = shape(a);
  const Shape right = shape(b);
  const std::optional<Shape> batch =
      broadcast({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  require(batch.has_value(), "its batches do not broadcast");
  const auto with = [&](std::size_t rows, std::size_t cols) {
    Shape own = batch.value();
    own.insert(own.end(), {rows, cols});
    return own;
  };
  const std::size_t rows = left[left.size() - 2];
  return whole(emit({Op::kMatMul,
                     {plain(expand(a, with(rows, left.back()))),
                      plain(expand(b, with(right[right.size() - 2], right.back())))}},
                    with(rows, right.back())));
}

Ref Builder::matrix(std::size_t x, const Ref& weight, const Optional& bias,
                    const std::optional<Window>& window, const Shape& to) {
  const Data data = floats(weight);
  // The weights as they were given are seldom kept, so the matrix takes their name.
  const std::string stem = value(weight).name.substr(0, value(weight).name.find('#'));
  const std::size_t own = add(
      {.name = stem + ":matrix", .shape = shape(weight), .is_matrix = true, .data = data}, true);
  const std::size_t shift = bias ? plain(expand(*bias, {to.back()}))
                                 : constant({to.back()}, std::vector<float>(to.back())).id;
  return whole(emit({.op = Op::kMatrix, .inputs = {x, own, shift}, .window = window}, to,
                    window.has_value()));
}

Ref Builder::linear(const Ref& x, const Ref& weight, const Optional& bias) {
  require(!x.axes.empty() && weight.axes.size() == 2, "it needs a matrix");
  Shape to = shape(x);
  to.back() = shape(weight).front();
  const bool fits = !bias || broadcast(shape(*bias), {to.back()}) == Shape{to.back()};
  const bool own_op = is_fixed(weight) && !is_fixed(x);
  const Ref product = own_op
                          ? matrix(plain(x), weight, fits ? bias : std::nullopt, std::nullopt, to)
                          : matmul(x, swap(weight, 0, 1));
  return bias && !(own_op && fits) ? binary(Fn::kAdd, product, *bias) : product;
}

Window::Pair Builder::pair(const Ints& given, const Ref& x, std::size_t absent) const {
  support(x.axes.size() == 3 || x.axes.size() == 4, "on other than 1 or 2 spatial axes");
  const Shape numbers = shape_from(given);
  require(numbers.size() <= x.axes.size() - 2, "its window has too many axes");
  if (numbers.empty()) return {absent, absent};
  return {x.axes.size() == 3 ? absent : numbers.front(), numbers.back()};
}

Shape Builder::windowed(const Shape& nhwc, const Window& window, std::size_t channels,
                        bool round_up) const {
  Shape to{nhwc[0], 0, 0, channels};
  for (std::size_t i = 0; i < 2; ++i) {
    const std::size_t room =
        nhwc[i + 1] + window.before[i] + window.after[i] + (round_up ? window.stride[i] - 1 : 0);
    const std::size_t reach = (window.kernel[i] - 1) * window.dilation[i] + 1;
    require(window.stride[i] != 0 && window.kernel[i] != 0 && reach <= room,
            "its window does not fit");
    to[i + 1] = (room - reach) / window.stride[i] + 1;
    if (round_up && (to[i + 1] - 1) * window.stride[i] >= nhwc[i + 1] + window.before[i])
      --to[i + 1];
  }
  return to;
}

// Groups become block-diagonal matrices of about a panel's rows each.
Ref Builder::convolve(const Ref& x, const Ref& weight, const Optional& bias, Window window,
                      std::size_t groups) {
  require(weight.axes.size() == x.axes.size(), "its weights' rank is not its input's");
  if (x.axes.size() == 3)
    return squeeze(convolve(unsqueeze(x, 2), unsqueeze(weight, 2), bias, window, groups), {2});
  const Shape kernel = shape(weight);
  require(groups != 0 && elements(kernel) != 0 && kernel[0] % groups == 0 &&
              kernel[1] * groups == shape(x)[1],
          "its channels do not fit its groups");
  window.kernel = {kernel[2], kernel[3]};
  const std::size_t outputs = kernel[0] / groups;
  const std::size_t at_once = ceil_div(kPanelRows, outputs);
  std::vector<Ref> parts;
  for (std::size_t first = 0; first < groups; first += at_once) {
    const std::size_t count = std::min(at_once, groups - first);
    const auto own = [&](const Ref& of, std::int64_t along, std::size_t each) {
      return slice(of, along, static_cast<std::int64_t>(first * each),
                   static_cast<std::int64_t>((first + count) * each));
    };
    Ref taps = permute(own(weight, 0, outputs), {0, 2, 3, 1});
    if (count > 1) {
      const Ref numbers = arange(0, static_cast<double>(count), 1, true);
      const Ref diagonal =
          binary(Fn::kEqual, reshape(numbers, Ints{-1, 1, 1, 1, 1}), reshape(numbers, Ints{-1, 1}));
      taps = mapped(
          where(diagonal, reshape(taps, Shape{count, outputs, kernel[2] * kernel[3], 1, kernel[1]}),
                scalar(0)),
          std::identity());
    }
    const std::size_t rows = plain(permute(own(x, 1, kernel[1]), {0, 2, 3, 1}));
    const Shape to = windowed(component_.shape(rows), window, count * outputs, false);
    const Ref flat = reshape(taps, Ints{static_cast<std::int64_t>(to.back()), -1});
    parts.push_back(permute(
        matrix(rows, flat, bias ? Optional(own(*bias, 0, outputs)) : std::nullopt, window, to),
        {0, 3, 1, 2}));
  }
  return concat(parts, 1);
}

// It is a convolution, by the weights turned round, of the input with zeros between its pixels.
Ref Builder::convolve_transposed(const Ref& x, const Ref& weight, const Optional& bias,
                                 const Window& window, std::size_t groups, const Ints& ends) {
  const std::size_t rank = x.axes.size();
  const Shape kernel = shape(weight);
  require(
      kernel.size() == rank && ends.size() == 2 * rank && groups != 0 && kernel[0] % groups == 0,
      "its weights do not fit its input");
  Ref spread = x;
  Ref taps = weight;
  Ints border = ends;
  for (std::size_t i = 2; i < rank; ++i) {
    const auto along = static_cast<std::int64_t>(i);
    const std::size_t own = i + 2 - rank;
    const auto gap = static_cast<std::int64_t>(window.stride.at(own)) - 1;
    const auto reach = static_cast<std::int64_t>((kernel[i] - 1) * window.dilation.at(own));
    require(gap >= 0, "its stride is 0");
    Ints after(2 * rank + 2);
    after[rank + i + 2] = gap;
    spread = flatten(pad(unsqueeze(spread, along + 1), after, scalar(0)), i, i + 2);
    taps = slice(taps, along, -1, -static_cast<std::int64_t>(kernel[i]) - 1, -1);
    border[i] += reach;
    border[rank + i] += reach - gap;
  }
  Shape grouped = kernel;
  grouped.front() /= groups;
  grouped.insert(grouped.begin(), groups);
  return convolve(pad(spread, border, scalar(0)), flatten(swap(reshape(taps, grouped), 1, 2), 0, 2),
                  bias, {.dilation = window.dilation}, groups);
}

Ref Builder::pool(Fn fn, const Ref& x, const Window& window, bool round_up) {
  if (x.axes.size() == 3) return squeeze(pool(fn, unsqueeze(x, 2), window, round_up), {2});
  const std::size_t rows = plain(permute(x, {0, 2, 3, 1}));
  const Shape from = component_.shape(rows);
  return permute(whole(emit({.op = Op::kPool, .inputs = {rows}, .fn = fn, .window = window},
                            windowed(from, window, from[3], round_up), true)),
                 {0, 3, 1, 2});
}

Ref Builder::adaptive_pool(Fn fn, const Ref& x, const Shape& to) {
  const Shape from = shape(x);
  const Window::Pair wanted = pair(as_ints(to), x, 1);
  const Window::Pair given = pair({from.begin() + 2, from.end()}, x, 1);
  require(wanted[0] != 0 && wanted[1] != 0, "its output is empty");
  if (given[0] % wanted[0] == 0 && given[1] % wanted[1] == 0) {
    const Window::Pair size{given[0] / wanted[0], given[1] / wanted[1]};
    return pool(fn, x, {size, size}, false);
  }
  Ref result = x;
  for (std::size_t i = 4 - from.size(); i < 2; ++i) {
    const auto along = static_cast<std::int64_t>(i) - 2;
    std::vector<Ref> cells;
    for (std::size_t cell = 0; cell < wanted.at(i); ++cell) {
      const Ref part =
          slice(result, along, static_cast<std::int64_t>(cell * given.at(i) / wanted.at(i)),
                static_cast<std::int64_t>(ceil_div((cell + 1) * given.at(i), wanted.at(i))));
      cells.push_back(fn == Fn::kMax ? reduce(fn, part, {along}, true) : mean(part, {along}, true));
    }
    result = concat(cells, along);
  }
  return result;
}

}  // namespace plangate::graph
