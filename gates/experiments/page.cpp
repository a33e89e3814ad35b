// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gates/experiments/tables.h"
#include "gates/report/chart.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

using html::Markup;
using html::tag;

double megabytes(const Field& object) { return object.at("bytes").number() / 1e6; }

Markup section(const Table& table) { return tag("h2", table.title) + html::table(table.rows); }

// One chart, of the most telling metric that was asked for.
Markup checkpoints_chart(const Field& report) {
  std::map<std::string, double> sizes;
  for (const Field& each : report.at("checkpoints").items())
    sizes[each.at("name").string()] = megabytes(each);
  for (const char* metric : {"PPL", "TOP1_ACCURACY", "ACCURACY", "KLD", "SNR"}) {
    std::vector<html::Series> series;
    for (const Field& row : report.at("evaluate").items()) {
      if (row.at("metric").string() != metric) continue;
      const std::string name = row.at("model").string() + " " + row.string_or("component", "");
      series.push_back(
          {name, {{sizes[row.at("checkpoint").string()], figure_in(row, "value"), name}}});
    }
    if (!series.empty())
      return tag("h2", "Quality against size") +
             html::chart(series, "size of the pack (MB)", metric);
  }
  return {};
}

Markup mix_chart(const Field& mix) {
  // Wider activations add no bytes.
  const std::vector<Field> curve = mix.at("curve").items();
  const bool grows = !curve.empty() && megabytes(curve.front()) != megabytes(curve.back());
  const auto series_of = [&](const char* name, const std::vector<Field>& points, bool joined) {
    html::Series series{name, {}, joined};
    for (const Field& point : points)
      series.points.push_back(
          {grows ? megabytes(point) : point.at("widened").number(), figure_in(point, "kld"), name});
    return series;
  };
  std::vector series{series_of("widened in order of sensitivity", curve, true)};
  if (mix.find("chosen")) {
    series.push_back(series_of("GREEDY", {mix.at("chosen")}, false));
    series.push_back(series_of("random, at the same cost", mix.at("random").items(), false));
  }
  return html::chart(series, grows ? "weights (MB)" : "layers widened",
                     "KLD against the input model");
}

Markup layers_table(const Field& layers, const std::optional<Field>& mix) {
  std::map<std::string, double> harm;
  double most_harm = 0;
  double most_error = 0;
  for (const Field& layer : mix ? mix->at("layers").items() : std::vector<Field>())
    most_harm = std::max(most_harm, harm[layer.at("name").string()] = figure_in(layer, "kld"));
  for (const Field& layer : layers.items())
    most_error = std::max(most_error, layer.at("error").number());
  std::vector<std::vector<Markup>> rows{
      {"layer", "shape", "kind", "activations", "bytes", "weight error (RMS)"}};
  if (mix) rows.front().emplace_back("KLD when alone narrow");
  for (const Field& layer : layers.items()) {
    const double error = layer.at("error").number();
    const std::string& name = layer.at("name").string();
    rows.push_back({name, join(layer.at("shape").sizes(), "×"), layer.at("kind").string(),
                    layer.at("activations").string(), std::to_string(layer.at("bytes").size()),
                    html::bar(error / most_error, fmt::format("{:.2f}%", 100 * error))});
    if (mix)
      rows.back().push_back(
          harm.contains(name) ? html::bar(harm[name] / most_harm, fmt::format("{:.2e}", harm[name]))
                              : "-");
  }
  return html::table(rows);
}

}  // namespace

std::string report_page(const Field& report, std::span<const std::string> components) {
  const std::string& verdict = report.at("verdict").string();
  Markup body = tag("p", "For target " + report.at("target").string() + ": " +
                             tag("span", verdict, {{"class", verdict}}));
  for (const Field& warning : report.at("warnings").items())
    body += tag("p", "Warning: " + warning.string());
  for (const Table& table : report_tables(report, components.size() == 1 ? components.front() : ""))
    body += section(table);
  body += checkpoints_chart(report);
  const std::vector<Field> checkpoints = report.at("checkpoints").items();
  if (checkpoints.empty()) report.at("checkpoints").reject("at least one");
  const Field layers = checkpoints.back().at("layers");
  // Components that are alike are shown once.
  const bool alike = !report.at("components_differ").boolean();
  for (const std::string& component : components.first(alike ? 1 : components.size())) {
    const std::string title = alike ? join(components, " and ") : component;
    std::optional<Field> mix;
    for (const std::string& each : components) {
      if (!mix && (alike || each == component)) mix = report.at("sensitivity").find(each);
    }
    if (mix)
      body += tag("h2", "Mixed precision in " + title) + mix_chart(*mix) +
              section(sensitivity_table(*mix, title, 10));
    body += tag("h2", "Layers of " + title) + layers_table(layers.at(component), mix);
  }
  return html::page("Experiment on " + report.at("model").string(),
                    body + section(settings_table(report.at("settings"))));
}

}  // namespace plangate::experiments
