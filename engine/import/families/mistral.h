// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr DefaultSize kMistralSizes[]{{"num_key_value_heads", 8}, {"sliding_window", 4096}};

inline constexpr Family kMistral{.name = "mistral",
                                 .alias = "ministral",
                                 .gguf_architecture = "llama",
                                 .default_context = 131072,
                                 .default_sizes = kMistralSizes,
                                 .window = WindowRule::kListed,
                                 .gguf_rotates_neighbours = true};

}  // namespace plangate::families
