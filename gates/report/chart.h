// SPDX-License-Identifier: Apache-2.0
// Charts, as SVG inside a page.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gates/report/html.h"

namespace plangate::html {

struct Point {
  double x;
  double y;
  std::string label;
};

// A broken line is a bound and no measurement. It has no dots, and with one point it is level.
enum class Stroke { kSolid, kDashed, kDotted };

struct Series {
  std::string name;
  std::vector<Point> points;
  bool joined = false;
  Stroke stroke = Stroke::kSolid;
  std::optional<std::size_t> colour;  // By default, its place in the list.
};

enum class Scale { kLinear, kFromZero, kLogarithmic };

// Leaves out points that are not finite on their scales, and is empty if none is left.
[[nodiscard]] Markup chart(const std::vector<Series>& series, std::string_view x_label,
                           std::string_view y_label, Scale x_scale = Scale::kLinear,
                           Scale y_scale = Scale::kLinear);

}  // namespace plangate::html
