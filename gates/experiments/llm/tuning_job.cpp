// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/llm/tuning_job.h"

#include <fmt/core.h>

#include "engine/base/hash.h"
#include "engine/base/inputs.h"
#include "engine/base/output.h"

namespace plangate::experiments {
namespace {

constexpr std::string_view kRequestFile = "request.json";

}  // namespace

void TuningJob::save(const Path& folder) const {
  Json::Array sequences;
  for (const std::vector<Token>& sequence : calibration) sequences.push_back(Json::array(sequence));
  make_folders(folder);
  write_file(folder / kRequestFile, Json::object({{"algorithm", tuning.algorithm},
                                                  {"scheme", tuning.scheme},
                                                  {"group", tuning.group},
                                                  {"method", tuning.method},
                                                  {"batch", tuning.batch},
                                                  {"clip", tuning.clip},
                                                  {"damping", tuning.damping},
                                                  {"act_order", tuning.act_order},
                                                  {"steps", tuning.steps},
                                                  {"alpha", tuning.alpha},
                                                  {"shares_cache", shares_cache},
                                                  {"model", model},
                                                  {"calibration", sequences}})
                                        .dump_compact());
}

TuningJob TuningJob::load(const Path& folder) {
  const JsonOrigin origin{folder / kRequestFile, Reason::kExperimentInvalid,
                          "start it with `plangate experiment run`"};
  const Json json = read_json(origin.file);
  const Field root(json, origin);
  TuningJob job{{.algorithm = root.at("algorithm").choice<Algorithm>(),
                 .scheme = root.at("scheme").choice<Scheme>(),
                 .group = root.at("group").integer(0, 128),
                 .method = root.at("method").choice<RangeMethod>(),
                 .batch = root.at("batch").integer(1, 1024),
                 .clip = root.at("clip").boolean(),
                 .damping = root.at("damping").number(),
                 .act_order = root.at("act_order").boolean(),
                 .steps = root.at("steps").integer(0, 100'000),
                 .alpha = root.at("alpha").number()},
                {},
                root.at("shares_cache").boolean(),
                root.string_or("model", "")};
  for (const Field& sequence : root.at("calibration").items()) {
    const std::vector<std::size_t> ids = sequence.sizes();
    job.calibration.emplace_back(ids.begin(), ids.end());
  }
  if (job.calibration.empty()) root.at("calibration").reject("at least one sequence");
  return job;
}

std::string settings_hash(const Path& folder) {
  return to_hex(hash_bytes(peek_file(folder / kRequestFile).bytes()));
}

void check_settings(const Path& folder, const std::string& hash) {
  if (settings_hash(folder) == hash) return;
  refuse(
      Reason::kExperimentInvalid,
      fmt::format("{} is no longer the job with the settings {}, so nothing more is written there",
                  folder.string(), hash),
      "start it with `plangate experiment run`");
}

Path layer_file(const Path& folder, std::size_t layer) {
  return folder / fmt::format("layer_{}.safetensors", layer);
}

}  // namespace plangate::experiments
