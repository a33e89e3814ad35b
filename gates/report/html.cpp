// SPDX-License-Identifier: Apache-2.0
#include "gates/report/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>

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
p, li, h1, h2, h3 { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: 8em minmax(0, 1fr); gap: .15em 1em; }
dt { color: #57606a; }
dd { margin: 0; overflow-wrap: anywhere; }
pre { background: #f6f8fa; padding: .8em; }
.track { display: inline-block; width: 6em; margin-right: .5em; background: #eef1f4; }
.fill { display: block; height: .7em; background: #0969da; }
.pass { color: #116329; font-weight: 600; }
.fail { color: #b3202c; font-weight: 600; }
.skipped, .inconclusive, .recorded, .waived { color: #7d4e00; font-weight: 600; }
figure { margin: 0 0 1em; max-width: 36em; font-size: 14px; }
figcaption { display: flex; flex-wrap: wrap; gap: .1em 1em; overflow-wrap: anywhere; }
figcaption svg { width: 24px; margin-right: .3em; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(28em, 100%), 1fr)); gap: 0 2em; }
.charts h3 { font-size: 1em; }
.changes table { width: 100%; table-layout: fixed; overflow-wrap: break-word; }
.changes.worse td:first-child { color: #b3202c; font-weight: 600; }
.changes.better td:first-child { color: #116329; font-weight: 600; }
.figures table { font-size: 13px; }
.figures th, .figures td { padding: .2em .45em; }
.matrix th, .matrix td { padding: .2em .5em; }
.figures td, .matrix td:last-child, .matrix span { white-space: nowrap; }
body:has(.figures) { max-width: 96em; }
@media (max-width: 40em) {
  table { font-size: 13px; }
  th, td { padding: .2em .4em; }
  .changes tr { display: grid; grid-template-columns: 1fr 1fr; border-bottom: 1px solid #e6eaef; }
  .changes th, .changes td { border: 0; overflow-wrap: anywhere; }
  .changes tr > :nth-child(-n+2) { grid-column: span 2; padding-bottom: 0; }
  .changes th:nth-child(-n+2) { display: none; }
  .changes td:first-child { font-weight: 600; }
  .changes td:nth-child(2) { color: #57606a; }
}
)";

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
