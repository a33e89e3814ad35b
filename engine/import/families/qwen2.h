// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr DefaultSize kQwen2Sizes[]{{"num_key_value_heads", 32}, {"sliding_window", 4096}};

inline constexpr Family kQwen2{.name = "qwen2",
                               .gguf_architecture = "qwen2",
                               .default_sizes = kQwen2Sizes,
                               .window = WindowRule::kLaterLayers,
                               .qkv_bias = {true}};

}  // namespace plangate::families
