// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <vector>

#include "engine/core/html.h"
#include "gates/release/report_folder.h"
#include "gates/release/summaries.h"

namespace plangate::gates {
namespace {

using html::Markup;
using html::tag;

Markup section(const char* title, const Rows& rows) {
  return rows.size() == 1 ? Markup() : tag("h2", title) + html::table(rows);
}

Markup matrix(const Field& report) {
  std::vector<std::vector<Markup>> cells;
  for (const std::vector<std::string>& row : matrix_rows(report)) {
    std::vector<Markup>& own = cells.emplace_back(row.begin(), row.end());
    for (std::size_t i = 2; cells.size() > 1 && i < row.size(); ++i)
      own[i] = tag("span", row[i], {{"class", row[i] == "within tolerance" ? "waived" : row[i]}});
  }
  return tag("h2", "Gates") + html::table(cells);
}

Markup failure_block(const Field& failure) {
  Rows facts{{"at", failure.at("place").string()}, {"found", failure.at("message").string()}};
  for (const char* key : {"pattern", "shrunk", "replay"}) {
    if (!failure.string_or(key, "").empty()) facts.push_back({key, failure.at(key).string()});
  }
  Markup block = html::table(facts);
  const auto map = failure.find("map");
  if (!map) return block;
  Markup lines;
  for (const Field& line : map->items()) lines += line.string() + "\n";
  return block + tag("pre", lines, {{"aria-label", "tile map"}});
}

Markup errors_by_layer(const Field& figures) {
  std::vector<html::Series> series;
  for (const char* path : {"packed", "float_path"}) {
    if (!figures.find(path)) continue;
    html::Series& own = series.emplace_back(html::Series{path, {}, true});
    for (const Field& error : figures.at(path).at("layer_errors").items()) {
      if (!error.json().is_null())
        own.points.push_back({static_cast<double>(own.points.size()), error.number(), "layer"});
    }
  }
  return html::chart(series, "layer", "relative error against the float oracle");
}

std::string interval(const Field& figure, double factor) {
  return fmt::format("{:.4g} ({:.4g} to {:.4g})", factor * figure.at("value").number(),
                     factor * figure.at("low").number(), factor * figure.at("high").number());
}

Markup cost_block(const Field& figures) {
  if (!figures.find("roles")) return {};
  std::string speed = fmt::format("{:.4g} tokens/s ({})", figures.at("tokens_per_second").number(),
                                  figures.at("basis").string());
  if (const auto before = figures.find("baseline_tokens_per_second"))
    speed += fmt::format(", against the baseline's {:.4g}: {:+.1f}%", before->number(),
                         100 * (figures.at("tokens_per_second").number() / before->number() - 1));
  Rows fits{{"role", "submissions a token", "fixed ms (95%)", "ms a row (95%)"}};
  for (const Field& role : figures.at("roles").items())
    fits.push_back(
        {role.at("role").string(), fmt::format("{}", role.at("submissions_per_token").number()),
         interval(role.at("fixed_seconds"), 1e3), interval(role.at("per_row_seconds"), 1e3)});
  Markup block = tag("p", speed) + html::table(fits);
  const auto changes = figures.find("changes");
  if (!changes) return block;
  Rows ratios{{"op", "time over the baseline's"}};
  for (const Field& change : changes->items())
    ratios.push_back({change.at("op").string(), interval(change.at("ratio"), 1)});
  return block + html::table(ratios);
}

}  // namespace

std::string to_page(const Field& report) {
  const std::string& verdict = report.at("verdict").string();
  Markup body = tag("p", verdict_line(report),
                    {{"class", verdict == "pass" || verdict == "fail" ? verdict : "waived"},
                     {"id", "verdict"}}) +
                matrix(report) +
                section("What did not pass, or did not run", exception_rows(report));
  Rows results{{"model", "target", "gate", "cases", "seconds", "summary"}};
  for (const Standing& each : standings(report)) {
    if (!each.result) continue;
    const Field figures = each.result->at("figures");
    Markup details;
    for (const Field& failure : each.result->at("failures").items())
      details += failure_block(failure);
    details += each.gate == "math"   ? errors_by_layer(figures)
               : each.gate == "cost" ? cost_block(figures)
                                     : Markup();
    if (!details.source().empty()) body += tag("h2", each.job()) + details;
    results.push_back({each.model, each.target, each.gate,
                       std::to_string(each.result->at("cases").size()),
                       fmt::format("{:.1f}", each.result->at("seconds").number()),
                       each.result->at("summary").string()});
  }
  return html::page("Gate report", body + section("Every result", results) +
                                       section("What was gated", hash_rows(report)));
}

}  // namespace plangate::gates
