// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/import/aten.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>

namespace plangate::graph {
namespace {

using Call = const AtenCall&;
using Operators = std::map<std::string, AtenOperator, std::less<>>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kFar = std::int64_t{1} << 40;

// For operators with one output.
struct Table {
  void add(std::initializer_list<const char*> aliases, const std::function<Ref(Call)>& lower) {
    for (const char* name : aliases)
      operators[name] = [lower](Call c) { return std::vector{lower(c)}; };
  }
  Operators operators;
};

Ref scaled(Call c, const Ref& x, const char* by) {
  return c.number(by, 1) == 1 ? x : c.b.compute(Fn::kMul, x, c.tensor(by), c.type);
}

Ref converted(Call c, const Ref& x) { return c.b.cast(x, c.type); }

// The first argument in the result's type.
Ref converted(Call c) { return c.self_type == c.type ? c.self() : converted(c, c.self()); }

// A value that a tensor is filled with takes its type. A constant one is rounded now.
Ref filler(Call c, const char* name) {
  const Ref value = c.tensor(name);
  if (!c.b.is_fixed(value) ||
      (is_counting(c.type) && std::abs(c.b.floats(value)->at(0)) >= 0x1p24F))
    return converted(c, value);
  return c.b.constant(c.b.shape(value), *c.b.floats(converted(c, value)), c.gives_integers);
}

// For an operator on that many spatial axes, whose input may have no batch.
std::function<Ref(Call)> batched(std::size_t axes,
                                 const std::function<Ref(Call, const Ref&)>& lower) {
  return [=](Call c) {
    const Ref x = c.self();
    return x.axes.size() == axes + 1 ? c.b.squeeze(lower(c, c.b.unsqueeze(x, 0)), {0})
                                     : lower(c, x);
  };
}

// An operator's `dtype` applies to its operand.
Ref operand(Call c) { return c.has("dtype") ? converted(c) : c.self(); }

Window window_of(Call c, const Ref& x, bool pools) {
  Window window{.dilation = c.b.pair(c.integers("dilation"), x, 1)};
  if (pools) window.kernel = c.b.pair(c.integers("kernel_size"), x, 1);
  window.stride =
      pools && c.integers("stride").empty() ? window.kernel : c.b.pair(c.integers("stride"), x, 1);
  const std::string mode = c.text("padding");
  if (mode.empty()) window.before = window.after = c.b.pair(c.integers("padding"), x, 0);
  if (mode != "same") return window;
  const Shape taps = c.b.shape(c.tensor("weight"));
  for (std::size_t i = 4 - x.axes.size(); i < 2; ++i) {
    const std::size_t total = (taps.at(taps.size() - 2 + i) - 1) * window.dilation.at(i);
    window.before.at(i) = total / 2;
    window.after.at(i) = total - total / 2;
  }
  return window;
}

Ref attention(Call c) {
  Builder& b = c.b;
  const Ref query = c.tensor("query");
  const auto for_every_head = [&](const Ref& x) {
    Shape to = b.shape(x);
    if (!c.flag("enable_gqa")) return x;
    const std::size_t heads = b.axis(-3, to.size());
    to.insert(to.end() - 2, b.shape(query).at(heads) / std::max<std::size_t>(to[heads], 1));
    return b.flatten(b.expand(b.unsqueeze(x, -3), to), heads, heads + 2);
  };
  b.support(c.number("dropout_p", 0) == 0, "with dropout");
  const double scale =
      c.number("scale", 1 / std::sqrt(static_cast<double>(last_extent(b.shape(query)))));
  Ref scores =
      b.matmul(b.binary(Fn::kMul, query, scale), b.swap(for_every_head(c.tensor("key")), -1, -2));
  Builder::Optional mask = c.optional("attn_mask");
  if (c.flag("is_causal")) {
    const Shape size = b.shape(scores);
    mask = b.binary(
        Fn::kLessEqual, b.arange(0, static_cast<double>(size.back()), 1, true),
        b.unsqueeze(b.arange(0, static_cast<double>(size.at(size.size() - 2)), 1, true), 1));
  }
  const auto always = [&](const Ref& x) {
    return b.is_fixed(x) && std::ranges::count(*b.floats(x), 0.0F) == 0;
  };
  Builder::Optional attends;
  if (mask && !(b.value(*mask).integer && always(*mask))) {
    const bool boolean = b.value(*mask).integer;
    scores =
        boolean ? b.where(*mask, scores, b.scalar(-kInfinity)) : b.binary(Fn::kAdd, scores, *mask);
    attends = b.reduce(Fn::kMax, boolean ? *mask : b.binary(Fn::kLess, b.scalar(-kInfinity), *mask),
                       {-1}, true);
  }
  // A row that attends to nothing gives zeros.
  const Ref mixed = b.matmul(b.along(Op::kSoftmax, scores, -1), for_every_head(c.tensor("value")));
  return !attends || always(*attends) ? mixed : b.where(*attends, mixed, b.scalar(0));
}

// Indexed axes are merged into one, which a single gather reads.
Ref index(Call c) {
  Builder& b = c.b;
  const std::vector<Builder::Optional> indices = c.tensors("indices");
  const Shape from = b.shape(c.self());
  Ints order;
  Ints others;
  Ref flat = b.scalar(0, true);
  double reach = 1;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const Builder::Optional own = i < indices.size() ? indices[i] : std::nullopt;
    (own ? order : others).push_back(static_cast<std::int64_t>(i));
    if (!own) continue;
    const auto extent = static_cast<double>(from[i]);
    reach *= extent;
    flat = b.binary(Fn::kAdd, b.binary(Fn::kMul, flat, extent),
                    b.where(b.binary(Fn::kLess, *own, 0), b.binary(Fn::kAdd, *own, extent), *own));
  }
  b.support(!order.empty() && reach <= 1 << 24, "over more than 2^24 places");
  const std::size_t count = order.size();
  const std::size_t first =
      order.back() - order.front() + 1 == static_cast<std::int64_t>(count) ? order.front() : 0;
  others.insert(others.begin() + static_cast<std::ptrdiff_t>(first), order.begin(), order.end());
  return b.gather(b.flatten(b.permute(c.self(), others), first, first + count), flat,
                  static_cast<std::int64_t>(first));
}

Ref difference(Call c) {
  const std::int64_t axis = c.integer("dim", -1);
  std::vector<Ref> parts{c.self()};
  if (c.has("prepend")) parts.insert(parts.begin(), c.tensor("prepend"));
  if (c.has("append")) parts.push_back(c.tensor("append"));
  Ref x = c.b.concat(parts, axis);
  for (std::int64_t order = c.integer("n", 1); order > 0; --order) {
    x = c.b.compute(Fn::kSub, c.b.slice(x, axis, 1, kFar), c.b.slice(x, axis, 0, -1), c.type);
    if (c.gives_booleans) x = c.b.truth(x);
  }
  return c.integer("n", 1) == 0 ? c.self() : x;
}

// An integer mask and booleans, which keep only its lowest bit.
Ref and_with_a_flag(Call c) {
  Builder& b = c.b;
  b.support(c.takes_booleans, "on integers alone");
  return b.remainder(b.compute(Fn::kMul, c.self(), c.tensor("other"), c.type), b.scalar(2, true),
                     c.type);
}

// By a constant, unless a mode is given here or as an argument.
Ref padded(Call c, const std::string& own_mode) {
  const std::string mode = own_mode.empty() ? c.text("mode") : own_mode;
  const Ints given = c.integers(c.has("pad") ? "pad" : "padding");
  const std::size_t rank = c.self().axes.size();
  Ints ends(2 * rank);
  c.b.require(given.size() <= ends.size(), "it pads too many axes");
  for (std::size_t i = 0; i < given.size(); ++i) ends[i % 2 * rank + rank - 1 - i / 2] = given[i];
  if (mode.empty() || mode == "constant")
    return c.b.pad(c.self(), ends,
                   c.has("value") ? filler(c, "value") : c.b.scalar(0, c.gives_integers));
  return c.b.pad(c.self(), ends,
                 mode == "reflect"    ? Builder::Border::kReflect
                 : mode == "circular" ? Builder::Border::kWrap
                                      : Builder::Border::kEdge);
}

Ref convolved(Call c, const Ref& x, bool transposed) {
  const Window window = window_of(c, x, false);
  const std::size_t groups = c.b.shape_from({c.integer("groups", 1)}).front();
  if (!transposed) return c.b.convolve(x, c.tensor("weight"), c.optional("bias"), window, groups);
  const Window::Pair added = c.b.pair(c.integers("output_padding"), x, 0);
  const std::size_t rank = x.axes.size();
  Ints ends(2 * rank);
  for (std::size_t i = 2; i < rank; ++i) {
    ends[i] = -static_cast<std::int64_t>(window.before.at(i + 2 - rank));
    ends[rank + i] = ends[i] + static_cast<std::int64_t>(added.at(i + 2 - rank));
  }
  return c.b.convolve_transposed(x, c.tensor("weight"), c.optional("bias"), window, groups, ends);
}

Ref triangle(Call c, bool upper) {
  Builder& b = c.b;
  const Shape size = b.shape(c.self());
  const Ref rows = b.binary(
      Fn::kAdd, b.unsqueeze(b.arange(0, static_cast<double>(size.at(size.size() - 2)), 1, true), 1),
      c.number("diagonal", 0));
  const Ref cols = b.arange(0, static_cast<double>(size.back()), 1, true);
  return b.where(
      upper ? b.binary(Fn::kLessEqual, rows, cols) : b.binary(Fn::kLessEqual, cols, rows), c.self(),
      b.scalar(0, true));
}

std::vector<Ref> split(Call c, std::int64_t each) {
  const std::int64_t axis = c.integer("dim", 0);
  const auto extent =
      static_cast<std::int64_t>(c.b.shape(c.self())[c.b.axis(axis, c.self().axes.size())]);
  c.b.require(each > 0 && extent / each < 1 << 16, "its parts are too small");
  return c.b.split(c.self(), axis, Ints((extent + each - 1) / each, std::min(each, extent)));
}

void add_movement(Table& t) {
  t.add({"alias", "clone", "contiguous", "detach", "lift_fresh_copy"},
        [](Call c) { return c.self(); });
  t.add({"dropout", "feature_dropout"}, [](Call c) {
    c.b.support(!c.flag("train") || c.number("p") == 0, "in training mode");
    return c.self();
  });
  t.add({"to", "_to_copy", "type_as"}, [](Call c) { return converted(c); });
  t.add({"copy"}, [](Call c) { return c.b.expand(converted(c, c.tensor("src")), c.result); });
  t.add({"view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze",
         "view_as", "reshape_as"},
        [](Call c) {
          c.b.support(c.self_type == c.type, "as another type");
          return c.b.reshape(c.self(), c.result);
        });
  t.add({"expand", "expand_as", "broadcast_to"},
        [](Call c) { return c.b.expand(c.self(), c.result); });
  t.add({"permute"}, [](Call c) { return c.b.permute(c.self(), c.integers("dims")); });
  t.add({"transpose"},
        [](Call c) { return c.b.swap(c.self(), c.integer("dim0"), c.integer("dim1")); });
  t.add({"t", "numpy_T"}, [](Call c) {
    Ref x = c.self();
    std::ranges::reverse(x.axes);
    return x;
  });
  t.add({"slice"}, [](Call c) {
    return c.b.slice(c.self(), c.integer("dim", 0), c.integer("start", 0), c.integer("end", kFar),
                     c.integer("step", 1));
  });
  t.add({"select"}, [](Call c) {
    const std::int64_t at = c.integer("index");
    return c.b.reshape(c.b.slice(c.self(), c.integer("dim"), at, at == -1 ? kFar : at + 1),
                       c.result);
  });
  t.add({"repeat"},
        [](Call c) { return c.b.tile(c.self(), c.b.shape_from(c.integers("repeats"))); });
  for (const bool stacks : {false, true}) {
    t.add(stacks ? std::initializer_list<const char*>{"stack"}
                 : std::initializer_list<const char*>{"cat", "concat"},
          [stacks](Call c) {
            std::vector<Ref> parts;
            for (const Builder::Optional& part : c.tensors("tensors")) {
              c.b.require(part.has_value(), "a part is None");
              parts.push_back(stacks ? c.b.unsqueeze(part.value(), c.integer("dim", 0))
                                     : part.value());
            }
            return c.b.concat(parts, c.integer("dim", 0));
          });
  }
  t.add({"embedding"}, [](Call c) { return c.b.gather(c.self(), c.tensor("indices"), 0); });
  t.add({"index_select"},
        [](Call c) { return c.b.gather(c.self(), c.tensor("index"), c.integer("dim")); });
  t.add({"index"}, index);
  t.add({"gather"},
        [](Call c) { return c.b.gather_elements(c.self(), c.tensor("index"), c.integer("dim")); });
  t.add({"pad", "constant_pad_nd"}, [](Call c) { return padded(c, ""); });
  t.add({"reflection_pad1d", "reflection_pad2d"}, [](Call c) { return padded(c, "reflect"); });
  t.add({"replication_pad1d", "replication_pad2d"}, [](Call c) { return padded(c, "replicate"); });
  t.operators["split_with_sizes"] = [](Call c) {
    return c.b.split(c.self(), c.integer("dim", 0), c.integers("split_sizes"));
  };
  t.operators["split"] = t.operators["chunk"] = [](Call c) {
    return split(
        c, static_cast<std::int64_t>(c.result[c.b.axis(c.integer("dim", 0), c.result.size())]));
  };
  t.operators["unbind"] = [](Call c) {
    std::vector<Ref> parts = split(c, 1);
    for (Ref& part : parts) part = c.b.reshape(part, c.result);
    return parts;
  };
  t.operators["_assert_tensor_metadata"] = [](Call /*c*/) { return std::vector<Ref>(); };
}

void add_constants(Table& t) {
  const auto fill = [](double value) {
    return [value](Call c) { return c.b.filled(c.result, value, c.gives_integers); };
  };
  t.add({"zero", "zeros", "zeros_like", "new_zeros"}, fill(0));
  t.add({"ones", "ones_like", "new_ones"}, fill(1));
  t.add({"full", "full_like", "new_full"},
        [](Call c) { return c.b.expand(filler(c, "fill_value"), c.result); });
  t.add({"fill"}, [](Call c) { return c.b.expand(filler(c, "value"), c.result); });
  t.add({"scalar_tensor"}, [](Call c) { return filler(c, "s"); });
  t.add({"arange"}, [](Call c) {
    return c.b.arange(c.number("start", 0), c.number("end"), c.number("step", 1), c.gives_integers);
  });
  for (const auto& [name, function] :
       {std::pair<const char*, double (*)(double)>{"sin", std::sin}, {"cos", std::cos}})
    t.add({name}, [change = function](Call c) { return c.b.mapped(c.self(), change); });
}

void add_arithmetic(Table& t) {
  for (const Fn fn : {Fn::kRelu, Fn::kSilu, Fn::kSigmoid, Fn::kExp, Fn::kErf, Fn::kSqrt, Fn::kAbs,
                      Fn::kFloor, Fn::kTrunc, Fn::kLog, Fn::kTanh})
    t.add({name_of(fn).data()}, [fn](Call c) { return c.b.unary(fn, c.self()); });
  const auto of_two = [](Fn fn) {
    return [fn](Call c) {
      return c.b.compute(fn, c.self(), scaled(c, c.tensor("other"), "alpha"), c.type);
    };
  };
  const auto reversed = [](Fn fn) {
    return [fn](Call c) {
      return c.b.compute(fn, c.tensor("other"), scaled(c, c.self(), "alpha"), c.type);
    };
  };
  t.add({"add"},
        [=](Call c) { return c.gives_booleans ? of_two(Fn::kMax)(c) : of_two(Fn::kAdd)(c); });
  t.add({"sub"}, of_two(Fn::kSub));
  t.add({"rsub"}, reversed(Fn::kSub));
  t.add({"mul"}, of_two(Fn::kMul));
  t.add({"maximum"}, of_two(Fn::kMax));
  t.add({"minimum"}, of_two(Fn::kMin));
  t.add({"eq"}, of_two(Fn::kEqual));
  t.add({"lt"}, of_two(Fn::kLess));
  t.add({"le"}, of_two(Fn::kLessEqual));
  t.add({"gt"}, reversed(Fn::kLess));
  t.add({"ge"}, reversed(Fn::kLessEqual));
  t.add({"ne"}, [=](Call c) { return c.b.negation(of_two(Fn::kEqual)(c)); });
  const auto floored = [](Call c) { return c.b.floor_divide(c.self(), c.tensor("other"), c.type); };
  t.add({"floor_divide"}, floored);
  t.add({"div"}, [=](Call c) {
    if (c.text("rounding_mode") == "floor") return floored(c);
    const Ref ratio = of_two(Fn::kDiv)(c);
    return c.has("rounding_mode") ? c.b.unary(Fn::kTrunc, ratio) : ratio;
  });
  t.add({"fmod"}, of_two(Fn::kMod));
  t.add({"remainder"}, [](Call c) { return c.b.remainder(c.self(), c.tensor("other"), c.type); });
  const auto logical = [](std::optional<Fn> fn) {
    return [fn](Call c) {
      c.b.support(c.gives_booleans, "on integers");
      return fn ? c.b.binary(*fn, c.b.truth(c.self()), c.b.truth(c.tensor("other")))
                : c.b.negation(c.self());
    };
  };
  t.add({"__and__", "bitwise_and", "logical_and"},
        [=](Call c) { return c.gives_booleans ? logical(Fn::kMin)(c) : and_with_a_flag(c); });
  t.add({"__or__", "bitwise_or", "logical_or"}, logical(Fn::kMax));
  t.add({"__xor__", "bitwise_xor", "logical_xor"},
        [=](Call c) { return c.b.negation(logical(Fn::kEqual)(c)); });
  t.add({"bitwise_not", "logical_not"}, logical(std::nullopt));
  t.add({"where"}, [](Call c) {
    return c.b.where(c.tensor("condition"), c.tensor("self"), c.tensor("other"));
  });
  t.add({"masked_fill"},
        [](Call c) { return c.b.where(c.tensor("mask"), filler(c, "value"), c.self()); });
  t.add({"triu"}, [](Call c) { return triangle(c, true); });
  t.add({"tril"}, [](Call c) { return triangle(c, false); });
  t.add({"neg"},
        [](Call c) { return c.b.compute(Fn::kMul, c.self(), c.b.scalar(-1, true), c.type); });
  t.add({"reciprocal"}, [](Call c) { return c.b.reciprocal(c.self()); });
  t.add({"rsqrt"}, [](Call c) { return c.b.reciprocal(c.b.unary(Fn::kSqrt, c.self())); });
  t.add({"pow"},
        [](Call c) { return c.b.compute(Fn::kPow, c.self(), c.tensor("exponent"), c.type); });
  t.add({"square"}, [](Call c) { return c.b.compute(Fn::kMul, c.self(), c.self(), c.type); });
  t.add({"prelu"}, [](Call c) {
    const Ref slopes = c.self().axes.size() < 2 ? c.tensor("weight")
                                                : c.b.by_channel(c.tensor("weight"), c.self());
    return c.b.where(c.b.binary(Fn::kLess, c.self(), 0), c.b.binary(Fn::kMul, c.self(), slopes),
                     c.self());
  });
  t.add({"gelu"}, [](Call c) { return c.b.gelu(c.self(), c.text("approximate") == "tanh"); });
  t.add({"leaky_relu"},
        [](Call c) { return c.b.leaky_relu(c.self(), c.number("negative_slope", 0.01)); });
  t.add({"hardsigmoid"}, [](Call c) { return c.b.hard_sigmoid(c.self()); });
  t.add({"hardswish"},
        [](Call c) { return c.b.binary(Fn::kMul, c.self(), c.b.hard_sigmoid(c.self())); });
  t.add({"hardtanh"}, [](Call c) {
    return c.b.clamp(c.self(), c.number("min_val", -1), c.number("max_val", 1));
  });
  t.add({"relu6"}, [](Call c) { return c.b.clamp(c.self(), 0, 6); });
  t.add({"clamp", "clamp_min", "clamp_max"}, [](Call c) {
    const Ref raised = c.has("min") ? c.b.binary(Fn::kMax, c.self(), c.tensor("min")) : c.self();
    return c.has("max") ? c.b.binary(Fn::kMin, raised, c.tensor("max")) : raised;
  });
  const auto reduced = [](Fn fn) {
    return [fn](Call c) {
      return c.b.reduce(fn, operand(c), c.integers("dim"), c.flag("keepdim"), c.type);
    };
  };
  t.add({"sum"}, reduced(Fn::kAdd));
  t.add({"amax"}, reduced(Fn::kMax));
  t.add({"mean"}, [](Call c) { return c.b.mean(c.self(), c.integers("dim"), c.flag("keepdim")); });
  t.add({"any"}, [](Call c) {
    return c.b.reduce(Fn::kMax, c.b.truth(c.self()), c.integers("dim"), c.flag("keepdim"));
  });
  t.add({"all"}, [](Call c) {
    return c.b.negation(
        c.b.reduce(Fn::kMax, c.b.negation(c.self()), c.integers("dim"), c.flag("keepdim")));
  });
  t.add({"cumsum"},
        [](Call c) { return c.b.cumulative_sum(operand(c), c.integer("dim"), c.type); });
  t.add({"diff"}, difference);
}

void add_layers(Table& t) {
  t.add({"softmax", "_softmax"},
        [](Call c) { return c.b.along(Op::kSoftmax, c.self(), c.integer("dim")); });
  t.add({"log_softmax", "_log_softmax"},
        [](Call c) { return c.b.log_softmax(c.self(), c.integer("dim")); });
  t.add({"linear"}, [](Call c) {
    const Ref weight = c.tensor("weight");
    return c.b.reshape(
        c.b.linear(c.self(), weight.axes.size() == 1 ? c.b.unsqueeze(weight, 0) : weight,
                   c.optional("bias")),
        c.result);
  });
  t.add({"mm", "bmm", "matmul"}, [](Call c) {
    return c.b.matmul(c.self(), c.tensor(c.has("mat2") ? "mat2" : "other"), c.type);
  });
  t.add({"addmm"}, [](Call c) {
    const Ref weight = c.b.swap(scaled(c, c.tensor("mat2"), "alpha"), 0, 1);
    return c.b.linear(
        c.tensor("mat1"), weight,
        c.number("beta", 1) == 0 ? std::nullopt : Builder::Optional(scaled(c, c.self(), "beta")));
  });
  const auto convolve = [](Call c, const Ref& x) { return convolved(c, x, c.flag("transposed")); };
  const auto transposed = [](Call c, const Ref& x) { return convolved(c, x, true); };
  t.add({"conv_transpose1d"}, batched(1, transposed));
  t.add({"conv_transpose2d"}, batched(2, transposed));
  t.add({"group_norm", "native_group_norm"}, [](Call c) {
    const std::size_t groups =
        c.b.shape_from({c.integer(c.has("group") ? "group" : "num_groups")}).front();
    return c.b.group_norm(c.self(), groups, c.optional("weight"), c.optional("bias"),
                          c.number("eps", 1e-5));
  });
  t.add({"instance_norm"}, [](Call c) {
    c.b.support(c.flag("use_input_stats"), "with running statistics");
    return c.b.group_norm(c.self(), c.result.at(1), c.optional("weight"), c.optional("bias"),
                          c.number("eps"));
  });
  t.add({"conv1d", "convolution"}, batched(1, convolve));
  t.add({"conv2d"}, batched(2, convolve));
  t.add({"batch_norm", "_native_batch_norm_legit_no_training"}, [](Call c) {
    c.b.support(!c.flag("training"), "in training mode");
    return c.b.batch_norm(c.self(), c.optional("weight"), c.optional("bias"),
                          c.tensor("running_mean"), c.tensor("running_var"), c.number("eps"));
  });
  t.add({"layer_norm", "native_layer_norm"}, [](Call c) {
    return c.b.layer_norm(
        c.self(), c.b.axis(-std::ssize(c.integers("normalized_shape")), c.self().axes.size()),
        c.optional("weight"), c.optional("bias"), c.number("eps", 1e-5));
  });
  const auto max_pool = [](Call c, const Ref& x) {
    return c.b.pool(Fn::kMax, x, window_of(c, x, true), c.flag("ceil_mode"));
  };
  const auto average_pool = [](Call c, const Ref& x) {
    c.b.support(!c.has("divisor_override"), "with a divisor");
    Window window = window_of(c, x, true);
    window.counts_padding = c.flag("count_include_pad", true);
    return c.b.pool(Fn::kAdd, x, window, c.flag("ceil_mode"));
  };
  const auto adaptive_pool = [](Call c, const Ref& x) {
    return c.b.adaptive_pool(Fn::kAdd, x, c.b.shape_from(c.integers("output_size")));
  };
  t.add({"max_pool1d"}, batched(1, max_pool));
  t.add({"max_pool2d", "max_pool2d_with_indices"}, batched(2, max_pool));
  t.add({"avg_pool1d"}, batched(1, average_pool));
  t.add({"avg_pool2d"}, batched(2, average_pool));
  t.add({"adaptive_avg_pool1d"}, batched(1, adaptive_pool));
  t.add({"adaptive_avg_pool2d", "_adaptive_avg_pool2d"}, batched(2, adaptive_pool));
  t.add({"scaled_dot_product_attention"}, attention);
}

}  // namespace

const Operators& aten_operators() {
  static const Operators operators = [] {
    Table table;
    for (const auto add : {add_movement, add_constants, add_arithmetic, add_layers}) add(table);
    return table.operators;
  }();
  return operators;
}

}  // namespace plangate::graph
