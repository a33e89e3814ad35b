// SPDX-License-Identifier: Apache-2.0
#include "gates/report/bench_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "bench/tables.h"
#include "gates/report/chart.h"

namespace plangate::gates {
namespace {

using bench::Reading;
using html::Markup;
using html::tag;

// What one chart shows: for each thread count, a reading at each x.
struct Panel {
  std::string title;
  std::map<std::size_t, std::map<std::size_t, const Reading*>> by_threads;
};

std::string setup_of(const Reading& row) {
  return fmt::format(
      "{}{} on {} ({})", row.model,
      row.weights == bench::kUnrecorded ? "" : fmt::format(", {}, {} cache,", row.weights, row.kv),
      row.target, name_of(row.basis));
}

// In the order of the rows. Of two readings at one x, the first stays.
void add_to_panel(std::vector<Panel>& panels, const std::string& title, std::size_t x,
                  const Reading& row) {
  const auto found = std::ranges::find(panels, title, &Panel::title);
  Panel& panel = found != panels.end() ? *found : panels.emplace_back(Panel{title});
  panel.by_threads[row.threads].emplace(x, &row);
}

// A far limit would flatten a linear chart, so `only_nearer` leaves out one that binds no reading.
std::vector<html::Series> series_of(const Panel& panel, bool only_nearer) {
  struct Bound {
    const char* name;
    std::optional<bench::Limit> Reading::*own;
    std::optional<bench::Limit> Reading::*other;
    html::Stroke stroke;
  };
  std::vector<html::Series> all;
  for (std::size_t colour = 0; const auto& [threads, readings] : panel.by_threads) {
    html::Series speed{.name = fmt::format("{} thread{}", threads, threads == 1 ? "" : "s"),
                       .joined = true,
                       .colour = colour++};
    for (const auto& [x, row] : readings)
      speed.points.push_back(
          {static_cast<double>(x), row->tokens_per_second, row->test.name() + ":"});
    all.push_back(speed);
    for (const Bound& bound :
         {Bound{"its memory limit", &Reading::read, &Reading::compute, html::Stroke::kDashed},
          Bound{"its compute limit", &Reading::compute, &Reading::read, html::Stroke::kDotted}}) {
      html::Series line{.name = bound.name, .stroke = bound.stroke, .colour = speed.colour};
      bool binds = false;
      for (const auto& [x, row] : readings) {
        const std::optional<bench::Limit>& limit = row->*bound.own;
        if (!limit) continue;
        line.points.push_back({static_cast<double>(x), row->tokens_per_second / limit->share});
        binds = binds || limit->share >= (row->*bound.other).value_or(bench::Limit()).share;
      }
      if (binds || !only_nearer) all.push_back(std::move(line));
    }
  }
  return all;
}

Markup charts_section(const char* title, const char* words, const std::vector<Panel>& panels,
                      const std::function<Markup(const Panel&)>& draw) {
  Markup charts;
  for (const Panel& panel : panels) charts += tag("div", tag("h3", panel.title) + draw(panel));
  if (panels.empty()) return {};
  return tag("h2", title) + tag("p", words) + tag("div", charts, {{"class", "charts"}});
}

Markup against_rows(const bench::Result& result) {
  std::size_t depth = ~std::size_t{0};
  for (const Reading& row : result.rows) depth = std::min(depth, row.test.depth);
  std::vector<Panel> panels;
  for (const Reading& row : result.rows) {
    if (row.has_figure() && row.test.depth == depth)
      add_to_panel(panels, setup_of(row) + (depth == 0 ? "" : fmt::format(", at depth {}", depth)),
                   row.test.decode ? 1 : row.test.tokens, row);
  }
  return charts_section(
      "Speed against rows",
      "Generation feeds one row at a time, and a prompt feeds a row for each token. A broken line "
      "is the speed that one of this machine's limits allows; weights that fit in a cache can pass "
      "the memory limit. Both axes are logarithmic.",
      panels, [](const Panel& panel) {
        return html::chart(series_of(panel, false), "rows", "tokens/s", html::Scale::kLogarithmic,
                           html::Scale::kLogarithmic);
      });
}

Markup against_depth(const bench::Result& result) {
  std::vector<Panel> panels;
  for (const Reading& row : result.rows) {
    const bench::Test test{row.test.decode, row.test.tokens};
    if (row.has_figure())
      add_to_panel(panels, test.name() + " of " + setup_of(row), row.test.depth, row);
  }
  std::erase_if(panels, [](const Panel& panel) {
    return std::ranges::all_of(panel.by_threads,
                               [](const auto& line) { return line.second.size() < 2; });
  });
  return charts_section("Speed against depth",
                        "Depth is how many tokens the sequence already held. A broken line is the "
                        "speed that the nearer of this machine's limits allows.",
                        panels, [](const Panel& panel) {
                          return html::chart(series_of(panel, true), "depth", "tokens/s",
                                             html::Scale::kLinear, html::Scale::kFromZero);
                        });
}

}  // namespace

std::string bench_page(const bench::Result& result) {
  Markup notes;
  for (const std::string& note : bench::speed_notes(result)) notes += tag("li", note);
  Markup body = result.date.empty() ? Markup() : tag("p", "Taken at " + result.date + ".");
  // On a narrow screen the table scrolls, so the test and its speed come first.
  bench::Table table = bench::speed_table(result);
  const auto test_at = std::ranges::find(table.front(), "test") - table.front().begin();
  for (std::vector<std::string>& row : table)
    std::rotate(row.begin(), row.begin() + test_at, row.begin() + test_at + 2);
  body += tag("ul", notes) + tag("div", html::table(table), {{"class", "figures"}}) +
          against_rows(result) + against_depth(result);
  for (const Reading& row : result.rows) {
    if (!row.profile.empty())
      body += tag("h2", "Time by op: " + row.title()) + html::table(bench::profile_table(row));
  }
  return html::page("Tokens per second", body);
}

}  // namespace plangate::gates
