// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/cost/baseline.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <string_view>

#include "engine/base/hash.h"
#include "engine/base/output.h"

namespace plangate::gates {
namespace {

constexpr std::string_view kFormat = "plangate.cost_baseline";
constexpr std::size_t kVersion = 1;

std::string hash_of(std::string_view text) { return to_hex(hash_bytes(bytes_of(text))); }

std::string this_machine() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}, {}, {} cores", host.data(), processor_name(), usable_cores());
}

}  // namespace

// A modelled clock is the same on every machine.
Json cost_identity(const Pack& pack, const Target& target, std::size_t threads) {
  std::string checksums;
  for (const StoredTensor& tensor : pack.container->tensors()) checksums += tensor.checksum;
  const bool modelled = target.modelled_seconds().has_value();
  return Json::object({{"model", hash_of(checksums)},
                       {"plan", hash_of(plan_for_target(&pack.plan))},
                       {"target", target.name()},
                       {"kernel_set", target.code().manifest_sha256},
                       {"machine", modelled ? target.code().device : this_machine()},
                       {"threads", modelled ? 0 : threads}});
}

void save_baseline(const CostBaseline& baseline, const Path& path) {
  Json levels = Json::object();
  for (const auto& [op, level] : baseline.levels)
    levels[op] = Json::object({{"log_mean", level.mean},
                               {"variance", level.variance},
                               {"batches", level.batches},
                               {"rounds", level.rounds}});
  write_file(path, Json::object(
                       {{"format", kFormat},
                        {"version", kVersion},
                        {"identity", baseline.identity},
                        {"counts", baseline.counts},
                        {"times", levels},
                        {"tokens_per_second",
                         baseline.tokens_per_second ? Json(*baseline.tokens_per_second) : Json()}})
                       .dump());
}

CostBaseline load_baseline(const Path& path) {
  const Json json = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kFileCorrupt,
                          "save it again with --save-baseline"};
  const Field root(json, origin);
  root.format_version(kFormat, kVersion);
  CostBaseline baseline{root.at("identity").json(), root.at("counts").json()};
  if (const auto speed = root.find("tokens_per_second"))
    baseline.tokens_per_second = speed->number();
  for (const auto& [op, field] : root.at("times").members()) {
    if (field.at("variance").number() < 0) field.at("variance").reject("at least 0");
    baseline.levels[std::string(op)] = {
        field.at("log_mean").number(), field.at("variance").number(),
        field.at("batches").size(2, 1000), field.at("rounds").size(2)};
  }
  return baseline;
}

void check_comparable(const CostBaseline& baseline, const Json& identity, const Path& path) {
  if (const auto difference = first_difference(baseline.identity, identity))
    refuse(Reason::kBaselineMismatch,
           fmt::format("{} was timed on something else: {}", path.string(), *difference),
           "hold only its counts, with --counts-only; or save a new one with --save-baseline");
}

}  // namespace plangate::gates
