// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr DefaultSize kQwen3Sizes[]{
    {"num_key_value_heads", 32}, {"head_dim", 128}, {"sliding_window", 4096}};

inline constexpr Family kQwen3{.name = "qwen3",
                               .gguf_architecture = "qwen3",
                               .default_sizes = kQwen3Sizes,
                               .window = WindowRule::kLaterLayers,
                               .qkv_bias = {.key = "attention_bias"},
                               .out_bias = {.key = "attention_bias"},
                               .qk_norm = true};

}  // namespace plangate::families
