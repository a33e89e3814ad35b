// SPDX-License-Identifier: Apache-2.0
#include "bench/row.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "engine/base/escape.h"
#include "engine/base/progress.h"
#include "engine/base/terminal.h"

namespace plangate::bench {
namespace {

// The median share of a limit, each round against its own. 0 where the limit says nothing of the
// target.
double share(const Row& row, double per_token, const std::vector<double>& limits) {
  std::vector<double> shares;
  for (std::size_t i = 0; i < limits.size(); ++i) {
    if (limits[i] > 0) shares.push_back(row.tokens_per_second[i] * per_token / limits[i]);
  }
  return shares.empty() ? 0 : median(shares);
}

Json to_json(const Row& row) {
  const bool good = row.problem.empty();
  const auto figure = [&](const std::function<double()>& value) {
    return good && value() > 0 ? Json(static_cast<float>(value())) : Json();
  };
  const double read = good ? share(row, row.bytes_per_token, row.read_limits) : 0;
  const double compute = good ? share(row, row.products_per_token, row.compute_limits) : 0;
  Json json = Json::object({
      {"test", row.test.name()},
      {"target", row.target},
      {"threads", row.threads},
      {"depth", row.test.depth},
      {"tokens_per_second", figure([&] { return median(row.tokens_per_second); })},
      {"spread", good ? Json(static_cast<float>(spread(row.tokens_per_second))) : Json()},
      {"basis", row.basis},
      {"verified", good},
      {"verified_by", row.verified_by},
      {"problem", good ? Json() : Json(row.problem)},
      {"bytes_per_token", std::lrint(row.bytes_per_token)},
      {"read_limit_bytes_per_second", figure([&] { return median(row.read_limits); })},
      {"read_share", figure([&] { return read; })},
      {"compute_limit_products_per_second", figure([&] { return median(row.compute_limits); })},
      {"compute_share", figure([&] { return compute; })},
      {"host_cpu_seconds_per_token", figure([&] { return median(row.cpu_seconds_per_token); })},
  });
  const PeerResult peer = row.peer.value_or(PeerResult());
  json["peer_tokens_per_second"] = figure([&] { return peer.tokens_per_second; });
  json["ratio"] = figure([&] { return peer.ratio.value; });
  json["ratio_low"] = figure([&] { return peer.ratio.low; });
  json["ratio_high"] = figure([&] { return peer.ratio.high; });
  json["peer_settings"] = row.peer ? Json(peer.settings) : Json();
  return json;
}

// Slowest first, in seconds a token.
std::vector<std::pair<double, std::pair<Role, OpKind>>> profile_of(const Row& row) {
  std::vector<std::pair<double, std::pair<Role, OpKind>>> entries;
  for (const auto& [key, seconds] : row.profile)
    entries.emplace_back(seconds / static_cast<double>(row.test.tokens), key);
  std::sort(entries.rbegin(), entries.rend());
  return entries;
}

std::string format_json(std::span<const Row> rows, const std::string& model) {
  Json::Array list;
  for (const Row& row : rows) {
    Json& json = list.emplace_back(to_json(row));
    json["samples"] = row.problem.empty() ? Json::array(row.tokens_per_second) : Json::Array();
    Json::Array profile;
    for (const auto& [seconds, key] : profile_of(row))
      profile.push_back(Json::object({{"role", key.first},
                                      {"op", key.second},
                                      {"seconds_per_token", static_cast<float>(seconds)}}));
    if (!profile.empty()) json["profile"] = profile;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return Json::object({{"format", "plangate.bench"},
                       {"version", 1},
                       {"model", model},
                       {"processor", processor_name()},
                       {"peak_memory_bytes", usage.ru_maxrss * 1024},
                       {"rows", list}})
      .dump();
}

std::string format_csv(std::span<const Row> rows) {
  std::string text;
  for (const Row& row : rows) {
    std::vector<std::string> keys;
    std::vector<std::string> cells;
    Json json = to_json(row);
    for (const auto& [key, value] : json.members()) {
      keys.push_back(key);
      const auto* words = value.get<std::string>();
      cells.push_back(value.is_null()    ? ""
                      : words == nullptr ? value.dump_compact()
                                         : csv_cell(*words));
    }
    text += (text.empty() ? join(keys, ",") + "\n" : "") + join(cells, ",") + "\n";
  }
  return text;
}

std::string limit_cell(const Row& row) {
  const double read = share(row, row.bytes_per_token, row.read_limits);
  const double compute = share(row, row.products_per_token, row.compute_limits);
  if (read == 0) return "";
  if (read >= compute)
    return fmt::format("{:.0f}% of {:.1f} GB/s", 100 * read, median(row.read_limits) / 1e9);
  return fmt::format("{:.0f}% of {:.0f} GMAC/s", 100 * compute, median(row.compute_limits) / 1e9);
}

std::string format_markdown(std::span<const Row> rows, const std::string& model) {
  const bool compared =
      std::ranges::any_of(rows, [](const Row& row) { return row.peer.has_value(); });
  std::vector<std::vector<std::string>> table{{"target", "threads", "test", "tokens/s",
                                               "bytes/token", "share of limit", "CPU ms/token",
                                               "basis", "verified by"}};
  if (compared) table[0].insert(table[0].end(), {"peer tokens/s", "ratio (95%)", "peer settings"});
  std::string after;
  for (const Row& row : rows) {
    const std::string target = markdown_text(row.target);
    std::vector<std::string>& cells = table.emplace_back(
        std::vector<std::string>{target, std::to_string(row.threads), row.test.name()});
    if (!row.problem.empty()) {
      cells.emplace_back("no figure");
      after += fmt::format("\n{} on {} has no figure: {}\n", row.test.name(), target,
                           markdown_text(row.problem));
    } else {
      cells.insert(cells.end(), {fmt::format("{:.2f} ± {:.2f}", median(row.tokens_per_second),
                                             spread(row.tokens_per_second)),
                                 format_bytes(std::lrint(row.bytes_per_token)), limit_cell(row),
                                 fmt::format("{:.3g}", 1e3 * median(row.cpu_seconds_per_token)),
                                 std::string(name_of(row.basis)), row.verified_by});
      if (row.peer)
        cells.insert(cells.end(), {fmt::format("{:.2f}", row.peer->tokens_per_second),
                                   fmt::format("{:.2f} ({:.2f} to {:.2f})", row.peer->ratio.value,
                                               row.peer->ratio.low, row.peer->ratio.high),
                                   markdown_text(row.peer->settings)});
    }
    cells.resize(table[0].size());
    if (row.profile.empty()) continue;
    double total = 0;
    for (const auto& [seconds, key] : profile_of(row)) total += seconds;
    std::vector<std::vector<std::string>> split{{"role", "op", "µs/token", "share"}};
    for (const auto& [seconds, key] : profile_of(row)) {
      split.push_back({std::string(name_of(key.first)), std::string(name_of(key.second)),
                       fmt::format("{:.1f}", 1e6 * seconds),
                       fmt::format("{:.1f}%", 100 * seconds / total)});
    }
    after += fmt::format("\n{} on {}, {} threads:\n\n{}", row.test.name(), target, row.threads,
                         format_table(split, true));
  }
  return fmt::format("{} on {}\n\n{}{}", markdown_text(model), markdown_text(processor_name()),
                     format_table(table, true), after);
}

}  // namespace

std::string format_rows(std::span<const Row> rows, const std::string& model, Style style) {
  return style == Style::kJson  ? format_json(rows, model)
         : style == Style::kCsv ? format_csv(rows)
                                : format_markdown(rows, model);
}

}  // namespace plangate::bench
