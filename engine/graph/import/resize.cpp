// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/import/resize.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

namespace plangate::graph {
namespace {

constexpr double kMostTaps = 256;

// Where output i falls on an axis of that extent.
double source_of(const Builder& b, const Resizing& how, const ResizedAxis& to, double extent,
                 double i) {
  const auto count = static_cast<double>(to.extent);
  const double centred = (i + 0.5) / to.scale - 0.5;
  if (how.coordinates == "half_pixel") return centred;
  if (how.coordinates == "half_pixel_symmetric")
    return centred + extent / 2 * (1 - count / (to.scale * extent));
  if (how.coordinates == "pytorch_half_pixel") return count > 1 ? centred : 0;
  if (how.coordinates == "tf_half_pixel_for_nn") return centred + 0.5;
  if (how.coordinates == "asymmetric") return i / to.scale;
  if (how.coordinates == "align_corners") return count > 1 ? i * (extent - 1) / (count - 1) : 0;
  b.support(how.coordinates == "tf_crop_and_resize", "with coordinates by " + how.coordinates);
  return (to.start + (to.end - to.start) * (count > 1 ? i / (count - 1) : 0.5)) * (extent - 1);
}

// Rounded to float32 first, so that a place which is meant to be whole, or a half, is so.
double nearest_to(const std::string& rounding, double exact) {
  const double at = static_cast<float>(exact);
  return rounding == "floor"               ? std::floor(at)
         : rounding == "ceil"              ? std::ceil(at)
         : rounding == "round_prefer_ceil" ? std::floor(at + 0.5)
                                           : std::ceil(at - 0.5);
}

double tap_weight(const Resizing& how, double distance) {
  const double x = std::abs(distance);
  const double a = how.cubic;
  if (how.mode == "linear") return std::max(1 - x, 0.0);
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

Ref along_axis(Builder& b, const Ref& x, std::size_t axis, const std::vector<double>& numbers) {
  Shape line(x.axes.size() - axis, 1);
  line.front() = numbers.size();
  return b.constant(line, {numbers.begin(), numbers.end()});
}

Ints clamped_places(const std::vector<double>& places, double extent) {
  return collect(places, [&](double at) {
    return static_cast<std::int64_t>(std::clamp(at, 0.0, extent - 1));
  });
}

Ref interpolated(Builder& b, const Ref& x, const ResizedAxis& to, const Resizing& how,
                 const std::vector<double>& sources) {
  b.support(how.mode == "linear" || how.mode == "cubic", "in mode " + how.mode);
  const auto extent = static_cast<double>(b.shape(x)[to.axis]);
  const double narrowing = how.antialias ? std::min(to.scale, 1.0) : 1;
  const double reach = std::ceil((how.mode == "linear" ? 1 : 2) / narrowing);
  b.support(2 * reach <= kMostTaps, "with a filter of over 256 taps");
  const auto taps = static_cast<std::size_t>(2 * reach);
  std::vector places(taps, sources);
  std::vector weights(taps, sources);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    double total = 0;
    for (std::size_t tap = 0; tap < taps; ++tap) {
      const double at = places[tap][i] =
          std::floor(sources[i]) + 1 - reach + static_cast<double>(tap);
      const bool counts = !how.excludes_outside || (at >= 0 && at < extent);
      total += weights[tap][i] = counts ? tap_weight(how, (at - sources[i]) * narrowing) : 0;
    }
    for (std::vector<double>& each : weights) each[i] /= total;
  }
  std::optional<Ref> sum;
  for (std::size_t tap = 0; tap < taps; ++tap) {
    const Ref part = b.binary(Fn::kMul, b.take(x, clamped_places(places[tap], extent), to.axis),
                              along_axis(b, x, to.axis, weights[tap]));
    sum = sum ? b.binary(Fn::kAdd, *sum, part) : part;
  }
  return sum.value();
}

}  // namespace

Ref resize(Builder& b, const Ref& x, const ResizedAxis& to, const Resizing& how) {
  const std::size_t count = b.shape(x).at(to.axis);
  const auto extent = static_cast<double>(count);
  const bool crops = how.coordinates == "tf_crop_and_resize" && (to.start != 0 || to.end != 1);
  if (to.extent == count && to.scale == 1 && !crops) return x;
  b.require(count != 0 && to.extent != 0 && to.extent <= 1 << 20 && to.scale > 1e-9 &&
                to.scale < 1e9 && std::abs(to.start) < 1e9 && std::abs(to.end) < 1e9,
            "its size or scale is out of range");
  std::vector<double> sources(to.extent);
  for (std::size_t i = 0; i < sources.size(); ++i)
    sources[i] = source_of(b, how, to, extent, static_cast<double>(i));
  const auto nearest = [&](double at) { return nearest_to(how.rounding, at); };
  Ref result = how.mode == "nearest"
                   ? b.take(x, clamped_places(collect(sources, nearest), extent), to.axis)
                   : interpolated(b, x, to, how, sources);
  if (!crops) return result;
  const auto is_inside = [&](double at) { return at >= 0 && at <= extent - 1 ? 1.0 : 0.0; };
  return b.where(along_axis(b, x, to.axis, collect(sources, is_inside)), result,
                 b.scalar(how.outside));
}

}  // namespace plangate::graph
