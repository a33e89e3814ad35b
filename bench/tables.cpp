// SPDX-License-Identifier: Apache-2.0
#include "bench/tables.h"

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "engine/base/escape.h"
#include "engine/base/progress.h"
#include "engine/base/terminal.h"

namespace plangate::bench {
namespace {

// Scripts may count columns, so new ones go at the end.
constexpr auto kCsvColumns =
    names("test", "target", "threads", "depth", "tokens_per_second", "spread", "basis", "verified",
          "verified_by", "problem", "bytes_per_token", "read_limit_bytes_per_second", "read_share",
          "compute_limit_products_per_second", "compute_share", "host_cpu_seconds_per_token",
          "peer_tokens_per_second", "ratio", "ratio_low", "ratio_high", "peer_settings", "model",
          "weights", "kv", "processor", "program_version", "rounds", "target_spec", "peer_model");

bool has_peer(const Result& result) {
  return std::ranges::any_of(result.rows, [](const Reading& row) { return row.peer.has_value(); });
}

std::string speed_cell(const Reading& row) {
  if (!row.has_figure()) return "no figure";
  return row.samples.size() == 1
             ? fmt::format("{:.2f}", row.tokens_per_second)
             : fmt::format("{:.2f} ± {:.2f}", row.tokens_per_second, row.spread);
}

std::string limit_cell(const Reading& row) {
  const Limit read = row.read.value_or(Limit());
  const Limit compute = row.compute.value_or(Limit());
  if (read.share == 0) return "";
  return read.share >= compute.share
             ? fmt::format("{:.0f}% of {:.1f} GB/s", 100 * read.share, read.per_second / 1e9)
             : fmt::format("{:.0f}% of {:.0f} GMAC/s", 100 * compute.share,
                           compute.per_second / 1e9);
}

}  // namespace

std::string markdown_table(Table table) {
  for (std::size_t column = 0; column < table.front().size(); ++column) {
    // A test's name is ours, and reads best as it is.
    if (table.front()[column] == "test") continue;
    for (auto& row : table) row[column] = markdown_text(row[column]);
  }
  return format_table(std::move(table), true);
}

Table speed_table(const Result& result) {
  Table table{{"model", "weights", "cache", "target", "threads", "test", "tokens/s", "bytes/token",
               "share of limit", "CPU ms/token", "basis", "verified by"}};
  if (has_peer(result))
    table[0].insert(table[0].end(),
                    {"peer tokens/s", "ratio (95%)", "peer settings", "peer model"});
  const std::size_t labels_at = table[0].size();
  table[0].insert(table[0].end(), {"processor", "version"});
  for (const Reading& row : result.rows) {
    const auto figure = [&](const std::string& text) { return row.has_figure() ? text : ""; };
    std::vector<std::string> cells{row.model,
                                   row.weights,
                                   row.kv,
                                   row.target,
                                   std::to_string(row.threads),
                                   row.test.name(),
                                   speed_cell(row),
                                   figure(format_bytes(row.bytes_per_token)),
                                   limit_cell(row),
                                   figure(fmt::format("{:.3g}", 1e3 * row.cpu_seconds_per_token)),
                                   std::string(name_of(row.basis)),
                                   figure(row.verified_by)};
    if (const auto& peer = row.peer)
      cells.insert(cells.end(), {fmt::format("{:.2f}", peer->tokens_per_second),
                                 fmt::format("{:.2f} ({:.2f} to {:.2f})", peer->ratio.value,
                                             peer->ratio.low, peer->ratio.high),
                                 peer->settings, peer->model});
    cells.resize(labels_at);
    cells.insert(cells.end(), {row.processor, row.version});
    table.push_back(std::move(cells));
  }
  return table;
}

std::vector<std::string> speed_notes(const Result& result) {
  const auto any = [&](const auto& holds) { return std::ranges::any_of(result.rows, holds); };
  std::size_t rounds = 0;
  for (const Reading& row : result.rows) rounds = std::max(rounds, row.samples.size());
  std::vector<std::string> notes{"A test ppN reads a prompt of N tokens, and tgN generates N."};
  if (any([](const Reading& row) { return row.test.depth != 0; }))
    notes.back() += " The number after d is how many tokens the sequence already held.";
  if (rounds == 1) notes.emplace_back("Tokens/s is from a single round, so its spread is unknown.");
  if (rounds > 1)
    notes.push_back(fmt::format(
        "Tokens/s is the median of {} interleaved rounds, ± their standard deviation.", rounds));
  if (any([](const Reading& row) { return row.read.has_value(); }))
    notes.emplace_back(
        "The limit is the nearer of two, measured in each round: reading memory (GB/s), and int8 "
        "multiply-adds (GMAC/s).");
  if (has_peer(result))
    notes.emplace_back(
        "The ratio is plangate's speed over the peer's: the geometric mean of the rounds, with its "
        "95% interval.");
  for (const Reading& row : result.rows) {
    if (!row.has_figure()) notes.push_back(row.title() + " has no figure: " + row.problem);
  }
  return notes;
}

Table profile_table(const Reading& row) {
  double total = 0;
  for (const OpTime& each : row.profile) total += each.seconds_per_token;
  Table table{{"role", "op", "µs/token", "share"}};
  for (const OpTime& each : row.profile)
    table.push_back({each.role, each.op, fmt::format("{:.1f}", 1e6 * each.seconds_per_token),
                     fmt::format("{:.1f}%", 100 * each.seconds_per_token / total)});
  return table;
}

std::string to_markdown(const Result& result) {
  std::string text = markdown_table(speed_table(result)) + "\n";
  for (const std::string& note : speed_notes(result)) text += "- " + markdown_text(note) + "\n";
  for (const Reading& row : result.rows) {
    if (!row.profile.empty())
      text += fmt::format("\n{}:\n\n{}", markdown_text(row.title()),
                          markdown_table(profile_table(row)));
  }
  return text;
}

std::string to_csv(const Result& result) {
  std::string text = join(kCsvColumns, ",") + "\n";
  const Json::Array& saved = *result.document.find("rows")->get<Json::Array>();
  for (std::size_t i = 0; i < saved.size(); ++i) {
    const Reading& row = result.rows[i];
    Json json = saved[i];
    for (const auto& [key, label] : {std::pair{"model", &row.model},
                                     {"weights", &row.weights},
                                     {"kv", &row.kv},
                                     {"processor", &row.processor},
                                     {"program_version", &row.version}})
      json[key] = *label;
    json["rounds"] = row.samples.size();
    const auto cell = [&](std::string_view key) {
      const Json& value = json[key];
      const auto* words = value.get<std::string>();
      return value.is_null() ? "" : csv_cell(words != nullptr ? *words : value.dump_compact());
    };
    text += join(collect(kCsvColumns, cell), ",") + "\n";
  }
  return text;
}

}  // namespace plangate::bench
