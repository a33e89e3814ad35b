// SPDX-License-Identifier: Apache-2.0
// ONNX's layers: products, windows, norms and resizing.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "engine/graph/import/onnx.h"
#include "engine/graph/import/resize.h"

namespace plangate::graph {
namespace {

using Call = const OnnxCall&;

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

Ref transposed_convolution(Call c) {
  const Shape from = c.b.shape(c[0]);
  const Shape taps = c.b.shape(c[1]);
  const Window window{.stride = c.b.pair(c.integers("strides"), c[0], 1),
                      .dilation = c.b.pair(c.integers("dilations"), c[0], 1)};
  const std::size_t rank = from.size();
  const Ints pads = c.integers("pads");
  const Ints extra = c.integers("output_padding");
  const Ints wanted = c.integers("output_shape");
  const std::string mode = c.text("auto_pad");
  Ints ends(2 * rank);
  for (std::size_t i = 2; i < rank; ++i) {
    const std::size_t stride = window.stride.at(i + 2 - rank);
    ends[i] = pads.empty() ? 0 : -pads.at(i - 2);
    ends[rank + i] = pads.empty() ? 0 : -pads.at(rank + i - 4);
    const std::int64_t added = extra.empty() ? 0 : extra.at(i - 2);
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const auto full = static_cast<std::int64_t>(
          stride * (from[i] - 1) + (taps.at(i) - 1) * window.dilation.at(i + 2 - rank) + 1);
      const std::int64_t total = full + added -
                                 (wanted.empty() ? static_cast<std::int64_t>(from[i] * stride)
                                                 : wanted.at(wanted.size() + i - rank));
      ends[i] = -std::max<std::int64_t>(mode == "SAME_UPPER" ? total / 2 : total - total / 2, 0);
      ends[rank + i] = -total - ends[i];
    }
    ends[rank + i] += added;
  }
  return c.b.convolve_transposed(c[0], c[1], c.optional(2), window,
                                 c.b.shape_from({c.integer("group", 1)}).front(), ends);
}

std::vector<ResizedAxis> resized_axes(Call c) {
  const auto numbers = [&](std::size_t input) {
    return c.optional(input) ? *c.b.floats(c[input]) : std::vector<float>();
  };
  const Shape from = c.b.shape(c[0]);
  const std::vector<float> crop = c.opset < 11 ? std::vector<float>() : numbers(1);
  const std::vector<float> scales = numbers(c.opset < 11 ? 1 : 2);
  const Shape sizes = c.b.shape_from(c.integers("sizes", 3));
  Ints axes(from.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (c.has("axes")) axes = c.integers("axes");
  std::vector<ResizedAxis> all(axes.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    ResizedAxis& own = all[i];
    own.axis = c.b.axis(axes[i], from.size());
    const auto extent = static_cast<float>(from[own.axis]);
    own.scale = sizes.empty() ? scales.at(i) : static_cast<double>(sizes.at(i)) / extent;
    c.b.require(own.scale > 0 && own.scale < 1e9, "its scale is out of range");
    own.extent = sizes.empty() ? static_cast<std::size_t>(scales[i] * extent) : sizes[i];
    // There ONNX's own tests take the size before it is rounded, and ONNX Runtime the size after.
    c.b.support(!sizes.empty() || c.text("coordinate_transformation_mode") != "align_corners" ||
                    scales[i] * extent == static_cast<float>(own.extent),
                "with aligned corners, by a scale that gives no whole size,");
    if (crop.empty()) continue;
    own.start = crop.at(i);
    own.end = crop.at(all.size() + i);
  }
  const std::string policy = c.text("keep_aspect_ratio_policy", "stretch");
  if (sizes.empty() || all.empty() || policy == "stretch") return all;
  const auto [least, most] = std::ranges::minmax(all, {}, &ResizedAxis::scale);
  for (ResizedAxis& own : all) {
    own.scale = policy == "not_larger" ? least.scale : most.scale;
    own.extent =
        static_cast<std::size_t>(std::round(own.scale * static_cast<double>(from[own.axis])));
  }
  return all;
}

Ref resized(Call c) {
  Resizing how{c.text("mode", "nearest"),
               c.text("coordinate_transformation_mode", c.opset < 11 ? "asymmetric" : "half_pixel"),
               c.text("nearest_mode", "round_prefer_floor"),
               c.number("cubic_coeff_a", -0.75),
               c.integer("antialias", 0) != 0,
               c.integer("exclude_outside", 0) != 0,
               c.number("extrapolation_value", 0)};
  c.b.support(how.mode == "nearest" || is_float(c.type()), "between integers");
  Ref x = c[0];
  for (const ResizedAxis& each : resized_axes(c)) {
    if (c.opset < 11) how.rounding = each.scale < 1 ? "ceil" : "floor";
    x = resize(c.b, x, each, how);
  }
  return x;
}

// The result, and if they are wanted, each row's mean and the reciprocal of its deviation.
std::vector<Ref> layer_normalization(Call c) {
  Builder& b = c.b;
  const std::size_t first = b.axis(c.integer("axis", -1), c[0].axes.size());
  const double epsilon = c.number("epsilon", 1e-5);
  const Ref result = b.layer_norm(c[0], first, c[1], c.optional(2), epsilon);
  if (c.outputs == 1) return {result};
  Ints axes(c[0].axes.size() - first);
  std::iota(axes.begin(), axes.end(), first);
  const Ref mean = b.mean(c[0], axes, true);
  const Ref off = b.binary(Fn::kSub, c[0], mean);
  const Ref variance = b.mean(b.binary(Fn::kMul, off, off), axes, true);
  return {result, mean, b.reciprocal(b.unary(Fn::kSqrt, b.binary(Fn::kAdd, variance, epsilon)))};
}

Ref local_response(Call c) {
  Builder& b = c.b;
  const std::int64_t size = c.integer("size", 0);
  b.require(size > 0 && size <= 256, "its size is out of range");
  const auto channels = static_cast<std::int64_t>(b.shape(c[0]).at(1));
  Ints ends(2 * c[0].axes.size());
  ends[1] = (size - 1) / 2;
  ends[c[0].axes.size() + 1] = size / 2;
  const Ref squares = b.pad(b.binary(Fn::kMul, c[0], c[0]), ends, b.scalar(0));
  Ref sum = b.slice(squares, 1, 0, channels);
  for (std::int64_t i = 1; i < size; ++i)
    sum = b.binary(Fn::kAdd, sum, b.slice(squares, 1, i, i + channels));
  const Ref base = b.binary(
      Fn::kAdd, b.binary(Fn::kMul, sum, c.number("alpha", 1e-4) / static_cast<double>(size)),
      c.number("bias", 1));
  return b.binary(Fn::kDiv, c[0], b.power(base, b.scalar(c.number("beta", 0.75))));
}

}  // namespace

void add_onnx_layers(OnnxTable& t) {
  t.add("Flatten", [](Call c) { return flattened(c, c.integer("axis", 1)); });
  for (const bool logs : {false, true}) {
    t.add(logs ? "LogSoftmax" : "Softmax", [logs](Call c) {
      const Ref x = c.opset >= 13 ? c[0] : flattened(c, c.integer("axis", 1));
      const std::int64_t axis = c.opset >= 13 ? c.integer("axis", -1) : 1;
      return c.b.reshape(logs ? c.b.log_softmax(x, axis) : c.b.along(Op::kSoftmax, x, axis),
                         c.b.shape(c[0]));
    });
  }
  t.add("MatMul", [](Call c) { return c.b.matmul(c[0], c[1], c.type()); });
  t.add("ConvTranspose", transposed_convolution);
  t.add("Resize", resized);
  t.add("LRN", local_response);
  t.add("InstanceNormalization", [](Call c) {
    return c.b.group_norm(c[0], c.b.shape(c[0]).at(1), c[1], c[2], c.number("epsilon", 1e-5));
  });
  t.add("Gemm", [](Call c) {
    c.b.support(is_float(c.type()), "on integers");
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
  t.operators["LayerNormalization"] = layer_normalization;
  t.add("MaxPool", [](Call c) { return pooled(c, Fn::kMax); });
  t.add("AveragePool", [](Call c) { return pooled(c, Fn::kAdd); });
  t.add("GlobalMaxPool", [](Call c) { return c.b.adaptive_pool(Fn::kMax, c[0], {1}); });
  t.add("GlobalAveragePool", [](Call c) { return c.b.adaptive_pool(Fn::kAdd, c[0], {1}); });
}

}  // namespace plangate::graph
