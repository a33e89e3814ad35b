// SPDX-License-Identifier: Apache-2.0
// Reads a model's sampling defaults, in the form that engine/text/sampling_defaults.h describes.
#pragma once

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/import/gguf.h"

namespace plangate {

// From generation_config.json, or else from config.json.
[[nodiscard]] Json::Object hf_sampling_defaults(const Path& folder);
[[nodiscard]] Json::Object gguf_sampling_defaults(const Gguf& file);

}  // namespace plangate
