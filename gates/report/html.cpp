// SPDX-License-Identifier: Apache-2.0
#include "gates/report/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>

#include "engine/base/names.h"
#include "engine/base/utf8.h"

namespace plangate::html {
namespace {

constexpr std::string_view kStyle = R"(
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 76em; padding: 0 1em; color: #1c2128; background: #fff; }
h2 { margin-top: 1.6em; border-bottom: 1px solid #d0d7de; }
.scroll, pre { overflow-x: auto; margin-bottom: 1em; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2em .8em; text-align: left; vertical-align: top; border-bottom: 1px solid #e6eaef; }
th { background: #f6f8fa; }
p, li, h1 { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: 8em minmax(0, 1fr); gap: .15em 1em; }
dt { color: #57606a; }
dd { margin: 0; overflow-wrap: anywhere; }
pre { background: #f6f8fa; padding: .8em; }
.track { display: inline-block; width: 6em; margin-right: .5em; background: #eef1f4; }
.fill { display: block; height: .7em; background: #0969da; }
.pass { color: #116329; font-weight: 600; }
.fail { color: #b3202c; font-weight: 600; }
.skipped, .inconclusive, .recorded, .waived { color: #7d4e00; font-weight: 600; }
svg { max-width: 44em; font-size: 12px; }
)";
constexpr std::array kColours{"#0969da", "#bc4c00", "#1a7f37", "#8250df"};

std::string number(double value) { return fmt::format("{:.4g}", value); }

struct Axis {
  void cover(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  [[nodiscard]] double share(double value) const {
    return high > low ? (value - low) / (high - low) : 0.5;
  }

  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
};

// Round numbers on the axis, about five of them.
std::vector<double> ticks_of(const Axis& axis) {
  const double span = axis.high - axis.low;
  if (!std::isnormal(span / 100)) return {axis.low};
  const double unit = std::pow(10, std::floor(std::log10(span / 2)));
  const double step = unit * (span > 12 * unit ? 5 : span > 6 * unit ? 2 : 1);
  std::vector<double> ticks;
  for (int i = 0; i < 8; ++i) {
    const double tick = (std::ceil(axis.low / step) + i) * step;
    if (tick <= axis.high) ticks.push_back(tick);
  }
  return ticks;
}

Markup text_at(double x, double y, std::string_view text, const char* anchor,
               const char* colour = "#57606a") {
  return tag("text", text,
             {{"x", number(x)}, {"y", number(y)}, {"text-anchor", anchor}, {"fill", colour}});
}

Markup line_through(const std::string& points, const char* colour) {
  return tag("polyline", {}, {{"points", points}, {"fill", "none"}, {"stroke", colour}});
}

}  // namespace

Markup::Markup(std::string_view text) {
  for (const char c : printable(text)) {
    const std::size_t special = std::string_view("&<>\"'").find(c);
    source_ += special == std::string_view::npos ? std::string(1, c)
                                                 : fmt::format("&#{};", static_cast<int>(c));
  }
}

Markup& Markup::operator+=(const Markup& more) {
  source_ += more.source_;
  return *this;
}

Markup operator+(Markup a, const Markup& b) { return a += b; }

Markup tag(std::string_view name, const Markup& content,
           const std::vector<std::pair<std::string_view, std::string>>& attributes) {
  Markup result;
  result.source_ = fmt::format("<{}", name);
  for (const auto& [key, value] : attributes)
    result.source_ += fmt::format(" {}=\"{}\"", key, Markup(value).source());
  result.source_ +=
      fmt::format(">{}</{}>{}", content.source(), name, name == "tr" || name == "div" ? "\n" : "");
  return result;
}

Markup table(const std::vector<std::vector<Markup>>& rows) {
  Markup body;
  for (const std::vector<Markup>& row : rows) {
    Markup cells;
    for (const Markup& cell : row) cells += tag(&row == &rows.front() ? "th" : "td", cell);
    body += tag("tr", cells);
  }
  return tag("div", tag("table", body), {{"class", "scroll"}});
}

Markup table(const std::vector<std::vector<std::string>>& rows) {
  return table(
      collect(rows, [](const auto& row) { return std::vector<Markup>(row.begin(), row.end()); }));
}

Markup bar(double share, const Markup& label) {
  const double width = std::isfinite(share) ? 100 * std::clamp(share, 0.0, 1.0) : 0;
  return tag("span",
             tag("span", {}, {{"class", "fill"}, {"style", fmt::format("width:{:.0f}%", width)}}),
             {{"class", "track"}}) +
         label;
}

Markup chart(const std::vector<Series>& series, std::string_view x_label,
             std::string_view y_label) {
  std::vector<Series> finite = series;
  Axis xs;
  Axis ys;
  for (Series& each : finite) {
    std::erase_if(each.points,
                  [](const Point& point) { return !std::isfinite(point.x + point.y); });
    for (const Point& point : each.points) {
      xs.cover(point.x);
      ys.cover(point.y);
    }
  }
  if (xs.low > xs.high) return {};
  const auto x_of = [&](double x) { return 90 + 480 * xs.share(x); };
  const auto y_of = [&](double y) { return 270 - 220 * ys.share(y); };
  Markup marks = line_through("70,30 70,290 620,290", "#8c959f") +
                 text_at(345, 326, x_label, "middle") + text_at(4, 16, y_label, "start");
  for (const double x : ticks_of(xs)) marks += text_at(x_of(x), 306, number(x), "middle");
  for (const double y : ticks_of(ys)) marks += text_at(64, y_of(y) + 4, number(y), "end");
  for (std::size_t i = 0; i < finite.size(); ++i) {
    const char* colour = kColours.at(i % kColours.size());
    std::string path;
    for (const Point& point : finite[i].points) {
      path += fmt::format("{:.1f},{:.1f} ", x_of(point.x), y_of(point.y));
      marks +=
          tag("circle",
              tag("title", fmt::format("{} {}, {}", point.label, number(point.x), number(point.y))),
              {{"cx", number(x_of(point.x))},
               {"cy", number(y_of(point.y))},
               {"r", "4"},
               {"fill", colour}});
    }
    if (finite[i].joined) marks += line_through(path, colour);
    marks += text_at(636, 16 + 16 * static_cast<double>(i), "● " + finite[i].name, "end", colour);
  }
  return tag("svg", marks,
             {{"viewBox", "0 0 640 334"},
              {"role", "img"},
              {"aria-label", fmt::format("{} against {}", y_label, x_label)}});
}

std::string page(std::string_view title, const Markup& body) {
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
      "'unsafe-inline'\">\n"
      "<meta name=\"viewport\" "
      "content=\"width=device-width\">\n{}<style>{}</style></head>\n<body>{}{}</body></html>\n",
      tag("title", title).source(), kStyle, tag("h1", title).source(), body.source());
}

}  // namespace plangate::html
