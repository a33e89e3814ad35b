// SPDX-License-Identifier: Apache-2.0
#include "engine/text/sampling_defaults.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "engine/base/output.h"

namespace plangate {
namespace {

constexpr std::string_view kSamplingFormat = "plangate.sampling";
constexpr std::size_t kTransformersTopK = 50;

double number_within(const Field& settings, std::string_view key, double absent, double low,
                     double high) {
  const double value = settings.number_or(key, absent);
  if (!(value >= low && value <= high))
    settings.at(key).reject(fmt::format("from {} to {}", low, high));
  return value;
}

}  // namespace

void write_sampling_defaults(const Json::Object& defaults, const Path& pack_folder) {
  if (defaults.empty()) return;
  write_file(
      pack_folder / kSamplingFile,
      Json::object({{"format", kSamplingFormat}, {"version", 1}, {"defaults", defaults}}).dump());
}

Json::Object load_sampling_defaults(const Path& pack_folder) {
  const Path path = pack_folder / kSamplingFile;
  if (!is_present(path)) return {};
  const Json json = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kConfigInvalid, "pack the model again"};
  const Field root(json, origin);
  root.format_version(kSamplingFormat, 1);
  const auto* defaults = root.at("defaults").json().get<Json::Object>();
  if (defaults == nullptr) root.at("defaults").reject("an object");
  return *defaults;
}

void apply_sampling_defaults(const Json::Object& defaults, std::string_view model,
                             GenerateOptions& options) {
  const std::string remedy = "leave out --model-sampling, and give the sampling flags yourself";
  constexpr auto kApplied =
      names("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty");
  for (const auto& [key, value] : defaults) {
    if (std::ranges::count(kApplied, key) != 0) continue;
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{} asks for {} = {}; the settings that can be applied are {}", model, key,
                       value.dump_compact().substr(0, 60), join(kApplied)),
           remedy);
  }
  const Json json(defaults);
  const JsonOrigin origin{fmt::format("the sampling defaults of {}", model), Reason::kConfigInvalid,
                          remedy};
  const Field settings(json, origin);
  options.repetition_penalty = number_within(settings, "repetition_penalty", 1, 0.01, 100);
  if (!settings.boolean_or("do_sample", false)) return;
  options.sampling.temperature = number_within(settings, "temperature", 1, 0, 100);
  options.sampling.top_k = settings.size_or("top_k", kTransformersTopK);
  options.sampling.top_p = number_within(settings, "top_p", 1, 0, 1);
  options.sampling.min_p = number_within(settings, "min_p", 0, 0, 1);
}

}  // namespace plangate
