// SPDX-License-Identifier: Apache-2.0
#include "bench/row.h"

#include <fmt/chrono.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <map>
#include <utility>

#include "engine/base/version.h"
#include "engine/import/recipe.h"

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

// Slowest first.
Json::Array profile_of(const Row& row) {
  std::vector<std::pair<double, std::pair<Role, OpKind>>> entries;
  for (const auto& [key, seconds] : row.profile)
    entries.emplace_back(seconds / static_cast<double>(row.test.tokens), key);
  std::sort(entries.rbegin(), entries.rend());
  return collect(entries, [](const auto& entry) {
    return Json::object({{"role", entry.second.first},
                         {"op", entry.second.second},
                         {"seconds_per_token", static_cast<float>(entry.first)}});
  });
}

Json row_json(const Row& row) {
  const bool good = row.problem.empty();
  const auto figure = [&](const std::function<double()>& value) {
    return good && value() > 0 ? Json(static_cast<float>(value())) : Json();
  };
  const double read = good ? share(row, row.bytes_per_token, row.read_limits) : 0;
  const double compute = good ? share(row, row.products_per_token, row.compute_limits) : 0;
  Json json = Json::object({
      {"model", row.model},
      {"weights", row.weights},
      {"kv", row.kv},
      {"test", row.test.name()},
      {"target", row.target},
      {"target_spec", row.target_spec},
      {"threads", row.threads},
      {"depth", row.test.depth},
      {"processor", processor_name()},
      {"program_version", program_version()},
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
  json["peer_model"] = row.peer ? Json(peer.model) : Json();
  json["samples"] = good ? Json::array(row.tokens_per_second) : Json::Array();
  if (!row.profile.empty()) json["profile"] = profile_of(row);
  return json;
}

}  // namespace

std::string weights_label(const Container& container, std::string recipe) {
  const auto asked = parse_enum<WeightChoice>(recipe.substr(0, recipe.find('/')));
  if (asked.value_or(WeightChoice::kAuto) != WeightChoice::kAuto) return recipe;
  std::map<Kind, std::size_t> bytes;
  for (const StoredTensor& tensor : container.tensors()) {
    if (!tensor.info.layout().is_plain()) bytes[tensor.info.format.kind] += tensor.bytes.size();
  }
  auto kinds = collect(bytes, [](const auto& entry) { return entry.first; });
  std::stable_sort(kinds.begin(), kinds.end(), [&](Kind a, Kind b) { return bytes[a] > bytes[b]; });
  return kinds.empty() ? std::string(name_of(WeightChoice::kFloat)) : join(kinds, "+");
}

Json to_json(std::span<const Row> rows) {
  const bool one_model =
      std::ranges::all_of(rows, [&](const Row& row) { return row.model == rows.front().model; });
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return Json::object(
      {{"format", kResultFormat},
       {"version", 1},
       {"model", one_model ? Json(rows.front().model) : Json()},
       {"processor", processor_name()},
       {"date", fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)))},
       {"peak_memory_bytes", usage.ru_maxrss * 1024},
       {"rows", collect(rows, row_json)}});
}

}  // namespace plangate::bench
