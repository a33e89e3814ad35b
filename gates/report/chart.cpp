// SPDX-License-Identifier: Apache-2.0
#include "gates/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace plangate::html {
namespace {

constexpr std::array kColours{"#0969da", "#bc4c00", "#1a7f37", "#8250df",
                              "#bf3989", "#9a6700", "#1b7c83", "#57606a"};
// The edges of the plot, within a picture of 480 by 300.
constexpr double kLeft = 66;
constexpr double kRight = 470;
constexpr double kTop = 28;
constexpr double kBottom = 254;
constexpr double kInset = 14;

std::string number(double value) {
  return std::abs(value) >= 1e4 && std::abs(value) < 1e6 ? fmt::format("{:.0f}", value)
                                                         : fmt::format("{:.4g}", value);
}

class Axis {
 public:
  // It runs from `first` to `last` in the picture.
  Axis(Scale scale, double first, double last) : scale_(scale), first_(first), last_(last) {
    if (scale == Scale::kFromZero) cover(0);
  }

  [[nodiscard]] double scaled(double value) const {
    return scale_ == Scale::kLogarithmic ? std::log10(value) : value;
  }
  void cover(double value) {
    low_ = std::min(low_, scaled(value));
    high_ = std::max(high_, scaled(value));
  }
  [[nodiscard]] double place(double value) const {
    return first_ +
           (last_ - first_) * (high_ > low_ ? (scaled(value) - low_) / (high_ - low_) : 0.5);
  }

  // Round numbers, about five of them.
  [[nodiscard]] std::vector<double> ticks() const {
    if (scale_ != Scale::kLogarithmic) return even_ticks(low_, high_);
    if (high_ - low_ < 1) return even_ticks(std::pow(10, low_), std::pow(10, high_));
    std::vector<double> ticks;
    for (auto power = static_cast<int>(std::floor(low_)); power <= high_; ++power) {
      for (const int digit : {1, 2, 5}) {
        const double tick = digit * std::pow(10, power);
        if ((digit == 1 || high_ - low_ < 2.5) && scaled(tick) >= low_ && scaled(tick) <= high_)
          ticks.push_back(tick);
      }
    }
    return ticks;
  }

 private:
  static std::vector<double> even_ticks(double low, double high) {
    const double span = high - low;
    if (!std::isnormal(span / 100)) return {low};
    const double unit = std::pow(10, std::floor(std::log10(span / 2)));
    const double step = unit * (span > 12 * unit ? 5 : span > 6 * unit ? 2 : 1);
    std::vector<double> ticks;
    for (int i = 0; i < 8; ++i) {
      const double tick = (std::ceil(low / step) + i) * step;
      if (tick <= high) ticks.push_back(tick);
    }
    return ticks;
  }

  Scale scale_;
  double first_;
  double last_;
  double low_ = std::numeric_limits<double>::infinity();
  double high_ = -std::numeric_limits<double>::infinity();
};

Markup text_at(double x, double y, std::string_view text, const char* anchor) {
  return tag("text", text,
             {{"x", number(x)}, {"y", number(y)}, {"text-anchor", anchor}, {"fill", "#57606a"}});
}

std::string corner(double x, double y) { return fmt::format("{:.1f},{:.1f} ", x, y); }

Markup line_through(const std::string& corners, const char* colour,
                    Stroke stroke = Stroke::kSolid) {
  constexpr std::array kDashes{"none", "7 4", "2 3"};
  return tag("polyline", {},
             {{"points", corners},
              {"fill", "none"},
              {"stroke", colour},
              {"stroke-width", "1.4"},
              {"stroke-dasharray", kDashes.at(static_cast<std::size_t>(stroke))}});
}

Markup dot_at(double x, double y, const char* colour, const Markup& tip = {}) {
  return tag("circle", tip, {{"cx", number(x)}, {"cy", number(y)}, {"r", "4"}, {"fill", colour}});
}

Markup frame(const Axis& xs, const Axis& ys, std::string_view x_label, std::string_view y_label) {
  Markup marks = text_at((kLeft + kRight) / 2, kBottom + 40, x_label, "middle") +
                 text_at(2, 16, y_label, "start");
  for (const double x : xs.ticks())
    marks += text_at(xs.place(x), kBottom + 19, number(x), "middle");
  for (const double y : ys.ticks())
    marks += line_through(corner(kLeft, ys.place(y)) + corner(kRight, ys.place(y)), "#eef1f4") +
             text_at(kLeft - 6, ys.place(y) + 4, number(y), "end");
  return marks +
         line_through(corner(kLeft, kTop) + corner(kLeft, kBottom) + corner(kRight, kBottom),
                      "#8c959f");
}

Markup drawn(const Series& series, const Axis& xs, const Axis& ys, const char* colour) {
  std::string corners;
  Markup dots;
  for (const Point& point : series.points) {
    corners += corner(xs.place(point.x), ys.place(point.y));
    dots += dot_at(
        xs.place(point.x), ys.place(point.y), colour,
        tag("title", fmt::format("{} {}, {}", point.label, number(point.x), number(point.y))));
  }
  if (series.stroke == Stroke::kSolid)
    return series.joined ? line_through(corners, colour) + dots : dots;
  if (const double level = ys.place(series.points.front().y); series.points.size() == 1)
    corners = corner(kLeft, level) + corner(kRight, level);
  return line_through(corners, colour, series.stroke);
}

// It is text beside the picture, so that long names wrap.
Markup legend_entry(const Series& series, const char* colour) {
  const Markup sample = series.stroke == Stroke::kSolid
                            ? dot_at(12, 5, colour)
                            : line_through("0,5 24,5", colour, series.stroke);
  return tag("span",
             tag("svg", sample, {{"viewBox", "0 0 24 10"}, {"aria-hidden", "true"}}) + series.name);
}

}  // namespace

Markup chart(const std::vector<Series>& series, std::string_view x_label, std::string_view y_label,
             Scale x_scale, Scale y_scale) {
  std::vector<Series> finite = series;
  Axis xs(x_scale, kLeft + kInset, kRight - kInset);
  Axis ys(y_scale, y_scale == Scale::kFromZero ? kBottom : kBottom - kInset, kTop + kInset);
  for (Series& each : finite) {
    std::erase_if(each.points, [&](const Point& point) {
      return !std::isfinite(xs.scaled(point.x) + ys.scaled(point.y));
    });
    for (const Point& point : each.points) {
      xs.cover(point.x);
      ys.cover(point.y);
    }
  }
  Markup marks;
  Markup legend;
  for (std::size_t i = 0; i < finite.size(); ++i) {
    if (finite[i].points.empty()) continue;
    const char* colour = kColours.at(finite[i].colour.value_or(i) % kColours.size());
    marks += drawn(finite[i], xs, ys, colour);
    legend += legend_entry(finite[i], colour);
  }
  if (marks.source().empty()) return {};
  return tag("figure", tag("svg", frame(xs, ys, x_label, y_label) + marks,
                           {{"viewBox", "0 0 480 300"},
                            {"role", "img"},
                            {"aria-label", fmt::format("{} against {}", y_label, x_label)}}) +
                           tag("figcaption", legend));
}

}  // namespace plangate::html
