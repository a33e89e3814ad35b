// SPDX-License-Identifier: Apache-2.0
// How a model's publisher asks for its tokens to be chosen. The defaults are a JSON object of the
// settings that would change the choice, under the names of transformers' generation_config.json.
#pragma once

#include <string_view>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/text/generate.h"

namespace plangate {

inline constexpr std::string_view kSamplingFile = "sampling.json";

// A pack has that file only if its model has defaults.
void write_sampling_defaults(const Json::Object& defaults, const Path& pack_folder);
[[nodiscard]] Json::Object load_sampling_defaults(const Path& pack_folder);

// Sets the sampling and the penalty as transformers would. Refuses a setting that it cannot apply.
void apply_sampling_defaults(const Json::Object& defaults, std::string_view model,
                             GenerateOptions& options);

}  // namespace plangate
