// SPDX-License-Identifier: Apache-2.0
#include "bench/result.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

namespace plangate::bench {
namespace {

// The range keeps every ratio and logarithm of figures finite.
double positive(const Field& field) {
  if (field.number() < 1e-30 || field.number() > 1e30) field.reject("from 1e-30 to 1e30");
  return field.number();
}

Test test_in(const Field& row) {
  const std::string& name = row.at("test").string();
  const Test test{name.starts_with("tg"),
                  std::strtoul(name.c_str() + std::min<std::size_t>(2, name.size()), nullptr, 10),
                  row.at("depth").size()};
  if (test.tokens == 0 || test.name() != name)
    row.at("test").reject("such as pp512 or tg128@d4096, with the row's depth");
  return test;
}

std::optional<Limit> limit_in(const Field& row, std::string_view rate, std::string_view share) {
  if (!row.find(rate) || !row.find(share)) return std::nullopt;
  return Limit{positive(row.at(rate)), positive(row.at(share))};
}

void take_figures(const Field& row, Reading& own) {
  own.samples = collect(row.at("samples").items(), positive);
  if (own.samples.empty()) row.at("samples").reject("a figure for each round");
  own.tokens_per_second = positive(row.at("tokens_per_second"));
  own.spread = row.at("spread").number();
  own.bytes_per_token = row.at("bytes_per_token").size();
  own.cpu_seconds_per_token = row.number_or("host_cpu_seconds_per_token", 0);
  own.read = limit_in(row, "read_limit_bytes_per_second", "read_share");
  own.compute = limit_in(row, "compute_limit_products_per_second", "compute_share");
  if (const auto speed = row.find("peer_tokens_per_second"))
    own.peer = {
        row.string_or("peer_settings", ""),
        speed->number(),
        {row.at("ratio").number(), row.at("ratio_low").number(), row.at("ratio_high").number()},
        row.string_or("peer_model", kUnrecorded)};
  for (const Field& entry : row.items_in("profile"))
    own.profile.push_back({entry.at("role").string(), entry.at("op").string(),
                           entry.at("seconds_per_token").number()});
}

Reading reading_in(const Field& row, const Field& root) {
  // An older result names these once, for all its rows.
  const auto label = [&](std::string_view key) {
    return (row.find(key) ? row : root).at(key).string();
  };
  Reading own{.model = label("model"),
              .weights = row.string_or("weights", kUnrecorded),
              .kv = row.string_or("kv", kUnrecorded),
              .target = row.at("target").string(),
              .threads = row.at("threads").size(1),
              .test = test_in(row),
              .processor = label("processor"),
              .version = row.string_or("program_version", kUnrecorded),
              .basis = row.at("basis").choice<Basis>(),
              .verified_by = row.at("verified_by").string(),
              .problem = row.string_or("problem", "")};
  if (row.at("verified").boolean() != own.has_figure())
    row.at("verified").reject("true only for a row that has no problem");
  if (own.has_figure()) take_figures(row, own);
  return own;
}

}  // namespace

std::string Reading::title() const {
  return fmt::format("{} of {}{} on {}, {} thread{}", test.name(), model,
                     weights == kUnrecorded ? "" : fmt::format(" ({}, {} cache)", weights, kv),
                     target, threads, threads == 1 ? "" : "s");
}

Result::Result(Json json, const std::string& file) : document(std::move(json)) {
  const JsonOrigin origin{file, Reason::kReportInvalid,
                          "give a file that holds the output of `plangate bench --json`"};
  const Field root(document, origin);
  root.format_version(kResultFormat, 1);
  date = root.string_or("date", "");
  const std::vector<Field> given = root.at("rows").items();
  if (given.empty()) root.at("rows").reject("at least one row");
  std::map<std::string, std::set<std::string>> specs;  // By the target's own name.
  for (const Field& row : given) {
    rows.push_back(reading_in(row, root));
    specs[rows.back().target].insert(row.string_or("target_spec", ""));
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::string spec = given[i].string_or("target_spec", rows[i].target);
    if (specs[rows[i].target].size() > 1 && spec != rows[i].target)
      rows[i].target += fmt::format(" ({})", spec);
  }
}

}  // namespace plangate::bench
