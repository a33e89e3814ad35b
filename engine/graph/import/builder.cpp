// SPDX-License-Identifier: Apache-2.0
// Values, and the moving of data.
#include "engine/graph/import/builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <numeric>
#include <set>

#include "engine/graph/passes.h"

namespace plangate::graph {
namespace {

const Shape kFromNhwc{0, 3, 1, 2};
constexpr std::size_t kExactCount = 1 << 24;

}  // namespace

Builder::Builder(std::string component, std::string origin)
    : component_{std::move(component)}, origin_(std::move(origin)) {}

void Builder::at(std::string name, std::string op) {
  name_ = std::move(name);
  op_ = std::move(op);
}

void Builder::require(bool holds, std::string_view problem) const {
  if (!holds)
    refuse(Reason::kGraphInvalid, fmt::format("{}: {} ({}): {}", origin_, name_, op_, problem),
           "export the model again");
}

void Builder::support(bool holds, std::string_view form) const {
  if (!holds)
    refuse(Reason::kOperatorUnsupported,
           fmt::format("{}: {} {} is not supported, at {}", origin_, op_, form, name_),
           "docs/graphs.md lists the operators; export the model without it");
}

std::size_t Builder::add(Value value, bool fixed) {
  require(component_.values.size() < kMaxNodes,
          fmt::format("the graph has over {} values", kMaxNodes));
  const std::string stem = value.name.substr(0, value.name.find('#'));
  const std::size_t earlier = names_[stem]++;
  value.name = earlier == 0 ? stem : fmt::format("{}#{}", stem, earlier);
  component_.values.push_back(std::move(value));
  fixed_.push_back(fixed);
  return component_.values.size() - 1;
}

std::size_t Builder::emit(Node node, const Shape& to, bool channels_last) {
  const auto all = [&](const auto& holds) { return std::ranges::all_of(node.inputs, holds); };
  const bool fixed = node.op != Op::kMatrix && all([&](std::size_t id) { return fixed_[id]; });
  const Value& first = component_.values[node.inputs.front()];
  const bool moves = node.op == Op::kView || node.op == Op::kReshape;
  const bool integer =
      node.fn >= Fn::kEqual || node.op == Op::kInteger ||
      (node.fn != Fn::kDiv && all([&](std::size_t id) { return component_.values[id].integer; }));
  node.output = add({.name = fixed && (moves || op_ == "DequantizeLinear" ||
                                       op_.starts_with("QLinear") || op_ == "QGemm")
                                 ? first.name
                                 : name_,
                     .shape = to,
                     .integer = integer,
                     .channels_last = channels_last,
                     .quant = moves ? first.quant : std::nullopt},
                    fixed);
  if (const auto problem = problem_with(component_, node)) require(false, *problem);
  if (is_wide(node)) wide_.insert(node.output);
  makers_[node.output] = component_.nodes.size();
  return component_.nodes.emplace_back(std::move(node)).output;
}

Ref Builder::whole(std::size_t id) const {
  Ref x{id, Shape(component_.shape(id).size())};
  std::iota(x.axes.begin(), x.axes.end(), 0);
  return x;
}

Ref Builder::input(const std::string& name, const Shape& shape, bool integer) {
  require(shape.size() <= kMaxRank && elements(shape) != 0 && elements(shape) <= kMaxElements,
          "an input cannot be " + show(shape));
  component_.inputs.push_back({name, add({name, shape, integer}, false)});
  return whole(component_.inputs.back().value);
}

Ref Builder::constant(const Shape& shape, std::vector<float> values, bool integer) {
  require(shape.size() <= kMaxRank && values.size() == elements(shape),
          fmt::format("{} values cannot be {}", values.size(), show(shape)));
  return whole(add({.name = name_,
                    .shape = shape,
                    .integer = integer,
                    .data = std::make_shared<const std::vector<float>>(std::move(values))},
                   true));
}

Ref Builder::scalar(double value, bool integer) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return constant(
      {},
      {static_cast<float>(std::isfinite(value) ? std::clamp(value, -kLargest, kLargest) : value)},
      integer);
}

Ref Builder::arange(double start, double end, double step, bool integer) {
  const double count = std::max(std::ceil((end - start) / step), 0.0);
  require(count <= 1 << 24 && std::abs(start) < 1e30 && std::abs(end) < 1e30,
          "its range is too long");
  std::vector<float> values(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(start + static_cast<double>(i) * step);
  const Shape shape{values.size()};
  return constant(shape, std::move(values), integer);
}

void Builder::output(const std::string& name, const Ref& x) {
  const bool nhwc = x.axes == kFromNhwc;
  require(elements(shape(x)) != 0, "an output is empty");
  component_.outputs.push_back({name, nhwc ? x.id : plain(x), nhwc});
}

Component Builder::finish() {
  require(!component_.outputs.empty(), "the graph has no output");
  drop_unused(component_);
  return std::move(component_);
}

Shape Builder::shape(const Ref& x) const {
  return collect(x.axes, [&](std::size_t own) { return component_.shape(x.id)[own]; });
}

Strides Builder::strides(const Ref& x) const {
  const Strides all = strides_of(component_.shape(x.id));
  return collect(x.axes, [&](std::size_t own) { return all[own]; });
}

Shape Builder::shape_from(const Ints& extents) const {
  for (const std::int64_t extent : extents)
    require(extent >= 0 && extent <= static_cast<std::int64_t>(kMaxElements),
            fmt::format("{} cannot be a size", extent));
  return {extents.begin(), extents.end()};
}

std::size_t Builder::axis(std::int64_t given, std::size_t rank) const {
  const auto count = static_cast<std::int64_t>(rank);
  require(given >= -count && given < count, fmt::format("there is no axis {} of {}", given, rank));
  return given < 0 ? given + count : given;
}

// Nodes come after their inputs, so a walk back from the value finds all that it needs.
Data Builder::evaluate(std::size_t id) {
  const auto known = [&](std::size_t value) {
    return component_.values[value].data ? component_.values[value].data
           : evaluated_.contains(value)  ? evaluated_.at(value)
                                         : nullptr;
  };
  std::set<std::size_t> needed;
  for (std::vector<std::size_t> waiting{id}; !waiting.empty();) {
    const std::size_t next = waiting.back();
    waiting.pop_back();
    if (!known(next) && needed.insert(next).second)
      std::ranges::copy(component_.nodes[makers_.at(next)].inputs, std::back_inserter(waiting));
  }
  for (const std::size_t next : needed) {
    const Node& node = component_.nodes[makers_.at(next)];
    const auto in = collect(node.inputs, [&](std::size_t input) { return known(input)->data(); });
    std::vector<float> out(elements(component_.shape(next)));
    HostOps(host_kernels(best_isa()), pool_).run(component_, node, in, out.data());
    evaluated_[next] = std::make_shared<const std::vector<float>>(std::move(out));
  }
  return known(id);
}

Data Builder::floats(const Ref& x) {
  support(is_fixed(x), fmt::format("with {} computed from an input", value(x).name));
  return evaluate(plain(x));
}

Ints Builder::integers(const Ref& x) {
  Ints result;
  const Data values = floats(x);
  for (const float value : *values)
    result.push_back(
        std::isnan(value) ? 0 : static_cast<std::int64_t>(std::clamp(value, -0x1p40F, 0x1p40F)));
  return result;
}

Ref Builder::mapped(const Ref& x, const std::function<double(double)>& change) {
  std::vector<float> values = *floats(x);
  for (float& value : values) value = static_cast<float>(change(value));
  return constant(shape(x), std::move(values));
}

std::size_t Builder::plain(const Ref& x) {
  if (std::ranges::is_sorted(x.axes)) return x.id;
  const std::pair key{x.id, x.axes};
  if (!plains_.contains(key)) plains_[key] = strided(x, shape(x), strides(x), 0).id;
  return plains_.at(key);
}

Ref Builder::strided(const Ref& x, const Shape& to, const Strides& strides, std::int64_t offset) {
  if (elements(to) == 0) return constant(to, {});
  return whole(emit({.op = Op::kView, .inputs = {x.id}, .strides = strides, .offset = offset}, to));
}

std::size_t Builder::arranged(Ref x, const Shape& axes) {
  Shape extents = shape(x);
  if (extents.size() < axes.size()) {
    extents.insert(extents.begin(), axes.size() - extents.size(), 1);
    x = reshape(x, extents);
  }
  Ref moved = x;
  for (std::size_t i = 0; i < axes.size(); ++i) moved.axes[axes[i]] = x.axes[i];
  return plain(moved);
}

Ref Builder::permute(const Ref& x, const Ints& order) const {
  Ref result{x.id, {}};
  for (const std::int64_t given : order) result.axes.push_back(x.axes[axis(given, x.axes.size())]);
  require(std::ranges::is_permutation(result.axes, x.axes),
          "its order of axes is not a permutation");
  return result;
}

Ref Builder::swap(const Ref& x, std::int64_t a, std::int64_t b) const {
  Ref result = x;
  std::swap(result.axes[axis(a, x.axes.size())], result.axes[axis(b, x.axes.size())]);
  return result;
}

Ref Builder::reshape(const Ref& x, const Ints& extents) {
  Ints known = extents;
  const auto open = std::ranges::find(known, -1);
  if (open != known.end()) {
    *open = 1;
    *open = static_cast<std::int64_t>(elements(shape(x)) /
                                      std::max<std::size_t>(elements(shape_from(known)), 1));
  }
  return reshape(x, shape_from(known));
}

Ref Builder::reshape(const Ref& x, const Shape& to) {
  if (to == shape(x)) return x;
  if (elements(to) == 0 && elements(shape(x)) == 0) return constant(to, {});
  return whole(emit({Op::kReshape, {plain(x)}}, to));
}

Ref Builder::flatten(const Ref& x, std::size_t first, std::size_t end) {
  const Shape from = shape(x);
  require(first <= end && end <= from.size(), "its axes are out of order");
  Shape to(from.data(), from.data() + first);
  to.push_back(elements({from.data() + first, from.data() + end}));
  to.insert(to.end(), from.data() + end, from.data() + from.size());
  return reshape(x, to);
}

Ref Builder::unsqueeze(const Ref& x, std::int64_t where) {
  const std::size_t at = axis(where, x.axes.size() + 1);
  return flatten(x, at, at);
}

Ref Builder::squeeze(const Ref& x, const Ints& axes) {
  const Shape from = shape(x);
  std::set<std::size_t> chosen;
  for (const std::int64_t given : axes)
    chosen.insert(axis(given, std::max<std::size_t>(from.size(), 1)));
  Shape to;
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (from[i] != 1 || (!axes.empty() && !chosen.contains(i))) to.push_back(from[i]);
  }
  return reshape(x, to);
}

Ref Builder::expand(const Ref& x, const Shape& to) {
  const Shape from = shape(x);
  if (from == to) return x;
  require(broadcast(from, to) == to, fmt::format("{} does not expand to {}", show(from), show(to)));
  Strides steps = strides(x);
  for (std::size_t i = 0; i < from.size(); ++i) steps[i] = from[i] == 1 ? 0 : steps[i];
  steps.insert(steps.begin(), to.size() - from.size(), 0);
  return strided(x, to, steps, 0);
}

Ref Builder::tile(const Ref& x, const Shape& repeats) {
  Ref result = x;
  require(repeats.size() >= x.axes.size(), "it has too few repeats");
  while (result.axes.size() < repeats.size()) result = unsqueeze(result, 0);
  for (std::size_t i = 0; i < repeats.size(); ++i) {
    if (repeats[i] == 1) continue;
    result = unsqueeze(result, static_cast<std::int64_t>(i));
    Shape to = shape(result);
    to[i] = repeats[i];
    result = flatten(expand(result, to), i, i + 2);
  }
  return result;
}

Ref Builder::slice(const Ref& x, std::int64_t along, std::int64_t start, std::int64_t end,
                   std::int64_t step) {
  const std::size_t which = x.axes[axis(along, x.axes.size())];
  Shape to = component_.shape(x.id);
  const auto extent = static_cast<std::int64_t>(to[which]);
  require(step != 0, "its step is 0");
  step = std::clamp(step, -extent - 1, extent + 1);
  const std::int64_t least = step < 0 ? -1 : 0;
  const auto place = [&](std::int64_t given) {
    return std::clamp(given < 0 ? given + extent : given, least, extent + least);
  };
  const std::int64_t count =
      std::max<std::int64_t>((place(end) - place(start) + step + (step < 0 ? 1 : -1)) / step, 0);
  if (count == extent && step == 1) return x;
  Strides steps = strides_of(to);
  const std::int64_t offset = place(start) * steps[which];
  steps[which] *= count > 1 ? step : 1;
  to[which] = count;
  Ref result{strided(x, to, steps, offset).id, x.axes};
  value(result).channels_last = x.axes == kFromNhwc;
  return result;
}

std::vector<Ref> Builder::split(const Ref& x, std::int64_t along, const Ints& sizes) {
  std::vector<Ref> parts;
  std::int64_t first = 0;
  for (const std::size_t size : shape_from(sizes)) {
    parts.push_back(slice(x, along, first, first + static_cast<std::int64_t>(size)));
    first += static_cast<std::int64_t>(size);
  }
  return parts;
}

Ref Builder::concat(std::vector<Ref> parts, std::int64_t along) {
  require(!parts.empty(), "it joins nothing");
  Ref first = parts.front();
  std::erase_if(parts, [&](const Ref& part) { return elements(shape(part)) == 0; });
  if (parts.size() < 2) return parts.empty() ? first : parts.front();
  const Shape axes = parts.front().axes;
  Node node{.op = Op::kConcat, .axis = axes[axis(along, axes.size())]};
  Shape to = component_.shape(parts.front().id);
  to[node.axis] = 0;
  for (const Ref& part : parts) {
    require(part.axes.size() == axes.size(), "its parts differ in rank");
    node.inputs.push_back(arranged(part, axes));
    to[node.axis] += component_.shape(node.inputs.back())[node.axis];
  }
  return {emit(node, to, axes == kFromNhwc), axes};
}

Ref Builder::gather(const Ref& table, const Ref& indices, std::int64_t along) {
  const std::size_t which = axis(along, table.axes.size());
  Shape to = shape(table);
  const Shape inserted = shape(indices);
  to.insert(to.erase(to.begin() + static_cast<std::ptrdiff_t>(which)), inserted.begin(),
            inserted.end());
  return whole(
      emit({.op = Op::kGather, .inputs = {plain(table), plain(indices)}, .axis = which}, to));
}

Ref Builder::take(const Ref& x, const Ints& places, std::size_t along) {
  Shape to = component_.shape(x.id);
  support(to.at(x.axes.at(along)) <= kExactCount, "on an axis of over 2^24");
  to[x.axes[along]] = places.size();
  const Ref indices = constant({places.size()}, {places.begin(), places.end()}, true);
  return {emit({.op = Op::kGather, .inputs = {x.id, indices.id}, .axis = x.axes[along]}, to,
               x.axes == kFromNhwc),
          x.axes};
}

// An index that is outside its axis is sent past the whole table, where the gather refuses it.
Ref Builder::gather_elements(const Ref& table, const Ref& indices, std::int64_t along) {
  const Shape from = shape(table);
  const Shape to = shape(indices);
  const std::size_t which = axis(along, from.size());
  require(to.size() == from.size(), "its indices differ from its table in rank");
  support(elements(from) <= kExactCount, "over more than 2^24 places");
  const Strides steps = strides_of(from);
  const auto extent = static_cast<double>(from[which]);
  const Ref own = where(binary(Fn::kLess, indices, 0), binary(Fn::kAdd, indices, extent), indices);
  Ref flat = binary(Fn::kMul, own, static_cast<double>(steps[which]));
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (i == which) continue;
    require(to[i] <= from[i], "its indices reach past its table");
    const auto step = static_cast<double>(steps[i]);
    Shape line(to.size() - i, 1);
    line.front() = to[i];
    flat = binary(Fn::kAdd, flat,
                  reshape(arange(0, static_cast<double>(to[i]) * step, step, true), line));
  }
  const Ref inside = binary(Fn::kEqual, own, clamp(own, 0, extent - 1));
  return gather(flatten(table, 0, from.size()),
                where(inside, flat, scalar(static_cast<double>(elements(from)), true)), 0);
}

Ref Builder::pad(Ref x, const Ints& ends, const Ref& with) {
  const std::size_t rank = x.axes.size();
  require(ends.size() == 2 * rank, "it needs two counts for each axis");
  const Ref fill = reshape(with, Shape{});
  for (std::size_t i = 0; i < rank; ++i) {
    const auto along = static_cast<std::int64_t>(i);
    const auto border = [&](std::int64_t count) {
      Shape own = component_.shape(x.id);
      own[x.axes[i]] = shape_from({std::max<std::int64_t>(count, 0)}).front();
      return Ref{expand(fill, own).id, x.axes};
    };
    // It crops last, since a crop may reach into the other end's padding.
    x = cropped(concat({border(ends[i]), x, border(ends[rank + i])}, along), along, ends[i],
                ends[rank + i]);
  }
  return x;
}

Ref Builder::pad(Ref x, const Ints& ends, Border border) {
  const std::size_t rank = x.axes.size();
  require(ends.size() == 2 * rank, "it needs two counts for each axis");
  for (std::size_t i = 0; i < rank; ++i) {
    x = cropped(x, static_cast<std::int64_t>(i), ends[i], ends[rank + i]);
    const auto extent = static_cast<std::int64_t>(shape(x)[i]);
    const std::int64_t before = std::max<std::int64_t>(ends[i], 0);
    const std::int64_t after = std::max<std::int64_t>(ends[rank + i], 0);
    if (before + after == 0) continue;
    require(extent != 0, "it has nothing to pad with");
    const std::int64_t period =
        border == Border::kWrap ? extent : std::max<std::int64_t>(2 * extent - 2, 1);
    Ints places(shape_from({before + extent + after}).front());
    std::iota(places.begin(), places.end(), -before);
    for (std::int64_t& place : places) {
      const std::int64_t turned = (place % period + period) % period;
      place = border == Border::kEdge ? std::clamp<std::int64_t>(place, 0, extent - 1)
              : turned < extent       ? turned
                                      : period - turned;
    }
    x = take(x, places, i);
  }
  return x;
}

Ref Builder::cropped(const Ref& x, std::int64_t along, std::int64_t before, std::int64_t after) {
  return slice(x, along, std::max<std::int64_t>(-before, 0),
               after < 0 ? after : std::numeric_limits<std::int32_t>::max());
}

Ref Builder::elementwise(Node node, const std::vector<Ref>& inputs) {
  Shape logical;
  for (const Ref& each : inputs) {
    const std::optional<Shape> both = broadcast(logical, shape(each));
    require(both.has_value(),
            fmt::format("{} and {} do not broadcast", show(logical), show(shape(each))));
    logical = both.value_or(Shape());
  }
  if (elements(logical) == 0) return constant(logical, {});
  Shape axes(logical.size());
  std::iota(axes.begin(), axes.end(), 0);
  const auto lead = std::ranges::find_if(
      inputs, [&](const Ref& each) { return !is_fixed(each) && shape(each) == logical; });
  if (lead != inputs.end()) axes = lead->axes;
  Shape to = logical;
  for (std::size_t i = 0; i < axes.size(); ++i) to[axes[i]] = logical[i];
  for (const Ref& each : inputs)
    node.inputs.push_back(each.axes.empty()              ? each.id
                          : std::ranges::is_sorted(axes) ? plain(each)
                                                         : arranged(each, axes));
  return {emit(std::move(node), to, axes == kFromNhwc), axes};
}

}  // namespace plangate::graph
