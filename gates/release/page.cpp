// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "gates/release/report_diff.h"
#include "gates/release/report_folder.h"
#include "gates/release/summaries.h"
#include "gates/report/chart.h"

namespace plangate::gates {
namespace {

using html::Markup;
using html::tag;

Markup section(const char* title, const Rows& rows) {
  return rows.size() == 1 ? Markup() : tag("h2", title) + html::table(rows);
}

// Whatever falls short of a full run on hardware is in the colour of a waiver.
Markup matrix(const Field& report) {
  const Rows rows = matrix_rows(report);
  const std::vector<Field> subjects = report.at("subjects").items();
  std::vector<std::vector<Markup>> cells{{rows.front().begin(), rows.front().end()}};
  for (std::size_t i = 0; i < subjects.size(); ++i) {
    const std::vector<std::string>& row = rows[i + 1];
    std::vector<Markup>& own = cells.emplace_back(row.begin(), row.end());
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string& heading = rows.front()[column];
      const std::string& text = row[column];
      const bool is_weak = (heading == "basis" && text != "measured") ||
                           (heading == "budget" && subjects[i].at("budget").number() < 1) ||
                           text == "within tolerance";
      if (is_weak || column >= kSubjectColumns)
        own[column] = tag("span", text, {{"class", is_weak ? "waived" : text}});
    }
  }
  // On a narrow screen the table scrolls, and the outcomes should be in sight.
  for (std::vector<Markup>& row : cells)
    std::rotate(row.begin() + 2, row.begin() + kSubjectColumns, row.end());
  return tag("h2", "Gates") + tag("div", html::table(cells), {{"class", "matrix"}});
}

Markup changes_section(const Field& report) {
  const std::optional<Diff> diff = changes_since(report);
  return diff ? tag("h2", "What changed") + to_markup(*diff) : Markup();
}

Markup sheets_section(const char* title, const std::vector<FactSheet>& sheets) {
  Markup body;
  for (const FactSheet& sheet : sheets) {
    Markup list;
    for (const Fact& fact : sheet.facts) list += tag("dt", fact.label) + tag("dd", fact.text);
    body += tag("h3", sheet.title) + tag("dl", list);
  }
  return sheets.empty() ? body : tag("h2", title) + body;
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

Markup cost_block(const Field& figures, const Field& subject) {
  if (!figures.find("roles")) return {};
  std::string speed =
      fmt::format("{:.4g} tokens/s ({})", figures.at("tokens_per_second").number(),
                  figures.at("basis").string() == subject.at("opened").at("basis").string()
                      ? basis_words(subject)
                      : figures.at("basis").string());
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
  const std::vector<Standing> all = standings(report);
  const std::vector<Field> subjects = report.at("subjects").items();
  const std::string& verdict = report.at("verdict").string();
  const bool is_plain = verdict == "fail" || (verdict == "pass" && Tally(all).passed != 0);
  Markup body = tag("p", verdict_line(report),
                    {{"class", is_plain ? verdict : "waived"}, {"id", "verdict"}}) +
                matrix(report) + changes_section(report) +
                section("What did not pass, or did not run", exception_rows(report)) +
                sheets_section("What was tested", tested_sheets(report, all)) +
                sheets_section("Waivers", waiver_sheets(all));
  Rows results{
      {"model", "target", "gate", "tests", "cases", "on the target", "seconds", "summary"}};
  for (const Standing& each : all) {
    if (!each.result) continue;
    const Field figures = each.result->at("figures");
    Markup details;
    for (const Field& failure : each.result->at("failures").items())
      details += failure_block(failure);
    details += each.gate == "math"   ? errors_by_layer(figures)
               : each.gate == "cost" ? cost_block(figures, subjects[each.subject])
                                     : Markup();
    if (!details.source().empty()) body += tag("h2", each.job()) + details;
    const Tally tally({&each, 1});
    results.push_back({each.model, each.target, each.gate, each.tests(),
                       fmt::format("{} of {}", tally.cases, tally.planned_cases),
                       tally.target_cases ? std::to_string(*tally.target_cases) : "-",
                       fmt::format("{:.1f}", each.result->at("seconds").number()),
                       each.result->at("summary").string()});
  }
  return html::page("Gate report", body + section("Every result", results) +
                                       section("What was gated", hash_rows(report)));
}

}  // namespace plangate::gates
