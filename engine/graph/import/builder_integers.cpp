// SPDX-License-Identifier: Apache-2.0
// Arithmetic in a source graph's own types. An integer's first term is the float nearest to it, so
// all other code may treat it as an ordinary value.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/import/builder.h"
#include "engine/graph/import/open.h"
#include "engine/graph/scalar.h"

namespace plangate::graph {
namespace {

// The inputs whose elements a node only moves.
std::span<const std::size_t> moved_by(const Node& node) {
  const std::span all(node.inputs);
  switch (node.op) {
    case Op::kView:
    case Op::kReshape:
    case Op::kConcat:
      return all;
    case Op::kGather:
      return all.first(1);
    case Op::kWhere:
      return all.last(2);
    default:
      return {};
  }
}

WideInteger integer_at(Type type, const std::uint8_t* at) {
  if (type == "I64") return load<std::int64_t>(at);
  if (type == "U64") return load<std::uint64_t>(at);
  return type == "I32" ? WideInteger{load<std::int32_t>(at)} : load<std::uint32_t>(at);
}

}  // namespace

Ref Builder::stored(const Shape& shape, Type type, Bytes bytes) {
  const std::size_t size = element_size(type, origin_);
  Ref result = constant(shape, to_floats(type, bytes, origin_), !is_float(type));
  if (is_float(type) || size < 4 ||
      std::ranges::all_of(*value(result).data, [](float x) { return std::abs(x) < 0x1p24F; }))
    return result;
  wide_.insert(result.id);
  for (std::size_t which = 1; which < kTerms; ++which) {
    std::vector<float> values(elements(shape));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = terms_of(integer_at(type, &bytes[i * size])).at(which);
    terms_[{result.id, which}] = constant(shape, std::move(values), true).id;
  }
  return result;
}

bool Builder::is_wide(const Node& node) const {
  if (node.op == Op::kInteger) return node.fn < Fn::kEqual && node.integer.bits > 16;
  return std::ranges::any_of(moved_by(node), [&](std::size_t id) { return wide_.contains(id); });
}

// A value's inputs have lower numbers, so the terms that are missing are made in order of number.
std::size_t Builder::term(std::size_t id, std::size_t which) {
  std::set<std::size_t> missing;
  for (std::vector<std::size_t> waiting{id}; !waiting.empty();) {
    const std::size_t next = waiting.back();
    waiting.pop_back();
    if (!terms_.contains({next, which}) && missing.insert(next).second && wide_.contains(next))
      std::ranges::copy(moved_by(component_.nodes[makers_.at(next)]), std::back_inserter(waiting));
  }
  for (const std::size_t next : missing) {
    const Shape to = component_.shape(next);
    if (!wide_.contains(next)) {
      terms_[{next, which}] = filled(to, 0, true).id;
      continue;
    }
    Node node = component_.nodes[makers_.at(next)];
    node.integer.term = which;
    for (const std::size_t& input : moved_by(node))
      node.inputs[&input - node.inputs.data()] = terms_.at({input, which});
    terms_[{next, which}] = emit(std::move(node), to);
  }
  return terms_.at({id, which});
}

Ref Builder::integer(Fn fn, const Ref& a, const Ref& b, Type type) {
  const Ref zero = scalar(0, true);
  std::vector<Ref> operands;
  for (const Ref& x : {a, b}) {
    operands.push_back(x);
    for (std::size_t which = 1; which < kTerms; ++which)
      operands.push_back(wide_.contains(x.id) ? Ref{term(x.id, which), x.axes} : zero);
  }
  return elementwise({.op = Op::kInteger,
                      .fn = fn,
                      .integer = {8 * element_size(type, origin_), type.starts_with('I')}},
                     operands);
}

Ref Builder::cast(const Ref& x, Type to) {
  if (to == "BOOL") return truth(x);
  if (to == "F16" || to == "BF16") return unary(to == "F16" ? Fn::kToF16 : Fn::kToBf16, x);
  return is_float(to) ? to_float(x) : integer(Fn::kAdd, x, scalar(0, true), to);
}

Ref Builder::compute(Fn fn, const Ref& a, const Ref& b, Type type) {
  if (is_counting(type) && fn < Fn::kMax) return integer(fn, a, b, type);
  return fn == Fn::kPow ? power(a, b) : binary(fn, a, b);
}

Ref Builder::remainder(const Ref& a, const Ref& b, Type type) {
  const Ref rest = compute(Fn::kMod, a, b, type);
  const Ref same_sign = binary(Fn::kEqual, binary(Fn::kLess, rest, 0), binary(Fn::kLess, b, 0));
  return where(binary(Fn::kMax, same_sign, negation(rest)), rest, compute(Fn::kAdd, rest, b, type));
}

Ref Builder::floor_divide(const Ref& a, const Ref& b, Type type) {
  const Ref rest = compute(Fn::kMod, a, b, type);
  const Ref same_sign = binary(Fn::kEqual, binary(Fn::kLess, rest, 0), binary(Fn::kLess, b, 0));
  const Ref lower = negation(binary(Fn::kMax, same_sign, negation(rest)));
  if (is_counting(type)) return integer(Fn::kSub, integer(Fn::kDiv, a, b, type), lower, type);
  // The quotient of what the remainder leaves is nearly whole, where a / b may round up to one.
  const Ref nearly = binary(Fn::kSub, binary(Fn::kDiv, binary(Fn::kSub, a, rest), b), lower);
  return where(negation(b), binary(Fn::kDiv, a, b), unary(Fn::kRound, nearly));
}

Ref Builder::cumulative_sum(Ref x, std::int64_t given, Type type) {
  if (!is_counting(type)) return along(Op::kCumSum, x, given);
  const auto extent = static_cast<std::int64_t>(shape(x)[axis(given, x.axes.size())]);
  for (std::int64_t step = 1; step < extent; step *= 2)
    x = concat({slice(x, given, 0, step),
                integer(Fn::kAdd, slice(x, given, step, extent), slice(x, given, 0, -step), type)},
               given);
  return x;
}

Ref Builder::matmul(const Ref& a, const Ref& b, Type type) {
  if (!is_counting(type)) return matmul(a, b);
  if (b.axes.size() == 1) return squeeze(matmul(a, unsqueeze(b, 1), type), {-1});
  if (a.axes.size() == 1) return squeeze(matmul(unsqueeze(a, 0), b, type), {-2});
  return reduce(Fn::kAdd, integer(Fn::kMul, unsqueeze(a, -1), unsqueeze(b, -3), type), {-2}, false,
                type);
}

}  // namespace plangate::graph
