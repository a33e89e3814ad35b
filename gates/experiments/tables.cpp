// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/tables.h"

#include <fmt/core.h>

#include <cmath>

#include "engine/base/escape.h"
#include "engine/base/progress.h"
#include "engine/base/terminal.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

// "inf" and "undefined" for what JSON cannot hold.
std::string show_figure(const Field& object, std::string_view key) {
  const double value = figure_in(object, key);
  return std::isnan(value) ? "undefined" : fmt::format("{:.5g}", value);
}

std::string plain(const Json& value) {
  if (const auto* text = value.get<std::string>()) return *text;
  const auto* list = value.get<Json::Array>();
  if (list == nullptr) return value.dump_compact();
  return "[" + join(collect(*list, plain)) + "]";
}

Table checkpoints_table(const Field& report) {
  Table table{"Checkpoints", {{"checkpoint", "size", "seconds", "pack"}}};
  for (const Field& each : report.at("checkpoints").items())
    table.rows.push_back({each.at("name").string(), format_bytes(each.at("bytes").size()),
                          fmt::format("{:.1f}", each.at("seconds").number()),
                          each.at("pack").string()});
  return table;
}

Table rewrites_table(const Field& report) {
  Table table{"Rewrites", {{"rewrite", "places", "SNR (dB)", "result"}}};
  for (const Field& checkpoint : report.at("checkpoints").items()) {
    for (const Field& each : checkpoint.items_in("rewrites"))
      table.rows.push_back(
          {each.at("name").string(), std::to_string(each.at("places").size()),
           each.find("snr") || each.find("snr_is") ? show_figure(each, "snr") : "-",
           each.at("result").string()});
  }
  return table;
}

Table mixes_table(const Field& report, std::string_view component) {
  Table table{"Mixed precision, on calibration data that did not rank the layers",
              {{"component", "choice", "layers widened", "weights", "KLD", "SNR (dB)", "goal"}}};
  for (const auto& [name, mix] : report.at("sensitivity").members()) {
    if (!mix.find("chosen") || (!component.empty() && name != component)) continue;
    const auto add = [&, own = std::string(name)](const char* choice, const Field& point,
                                                  const std::string& goal) {
      table.rows.push_back({own, choice, std::to_string(point.at("widened").size()),
                            format_bytes(point.at("bytes").size()), show_figure(point, "kld"),
                            show_figure(point, "snr"), goal});
    };
    std::vector<std::string> goals;
    for (const auto& [key, value] : mix.at("goal").members()) {
      if (!value.json().is_null()) goals.push_back(fmt::format("{} {:.4g}", key, value.number()));
    }
    add("GREEDY", mix.at("chosen"),
        join(goals) + (mix.at("met").boolean() ? ": met" : ": NOT MET"));
    for (const Field& point : mix.at("random").items()) add("random", point, "-");
  }
  return table;
}

Table evaluation_table(const Field& report, std::string_view component) {
  const auto data = report.find("evaluation_data");
  Table table{"Evaluation, measured on " + (data ? data->string_or("summary", "") : ""),
              {{"checkpoint", "component", "metric", "value", "against", "bound"}}};
  for (const Field& row : report.at("evaluate").items()) {
    if (!component.empty() && row.string_or("component", component) != component) continue;
    std::string bound;
    for (const char* side : {"min", "max"}) {
      if (row.find(side)) bound += fmt::format("{} {}: ", side, row.at(side).number());
    }
    table.rows.push_back({row.at("model").string(), row.string_or("component", "all"),
                          row.at("metric").string(), show_figure(row, "value"),
                          row.string_or("baseline", "-"), bound + row.string_or("outcome", "-")});
  }
  return table;
}

Table profile_table(const Field& report) {
  Table table{"Profile", {{"checkpoint", "target", "test", "speed", "basis"}}};
  for (const Field& row : report.at("profile").items()) {
    const auto speed = row.find("per_second");
    table.rows.push_back(
        {row.at("model").string(), row.at("target").string(), row.string_or("test", "-"),
         speed ? fmt::format("{:.1f} {}/s", speed->number(), row.at("unit").string())
               : "none: " + row.at("reason").string(),
         speed ? row.at("basis").string() : "-"});
    if (const auto remark = row.find("remark")) table.rows.back()[3] += "; " + remark->string();
  }
  return table;
}

}  // namespace

Table settings_table(const Field& settings) {
  Table table{"Settings", {{"setting", "value", "from"}}};
  for (const Field& each : settings.items()) {
    const auto value = each.find("value");
    table.rows.push_back({each.at("key").string(), value ? plain(value->json()) : "null",
                          each.at("origin").string()});
  }
  return table;
}

std::vector<Table> report_tables(const Field& report, std::string_view component) {
  std::vector<Table> tables{checkpoints_table(report), rewrites_table(report),
                            mixes_table(report, component), evaluation_table(report, component),
                            profile_table(report)};
  std::erase_if(tables, [](const Table& table) { return table.rows.size() == 1; });
  return tables;
}

Table sensitivity_table(const Field& mix, std::string_view component, std::size_t most_rows) {
  Table table{
      fmt::format(
          "Sensitivity of {}: one layer in {}, the rest in {}; most gain for its cost first",
          component, mix.at("scheme").string(), mix.at("wide_scheme").string()),
      {{"layer", "KLD", "SNR (dB)", "bytes", "bytes if wide", "widened"}}};
  for (const Field& layer : mix.at("layers").items()) {
    if (table.rows.size() > most_rows) break;
    table.rows.push_back({layer.at("name").string(), show_figure(layer, "kld"),
                          show_figure(layer, "snr"), std::to_string(layer.at("bytes").size()),
                          std::to_string(layer.at("wide_bytes").size()),
                          layer.at("widened").boolean() ? "yes" : "no"});
  }
  return table;
}

std::string to_text(std::span<const Table> tables) {
  std::string text;
  for (const Table& table : tables)
    text += fmt::format("{}\n{}\n", one_line(table.title), format_table(table.rows));
  return text;
}

}  // namespace plangate::experiments
