// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr Family kLlama{.name = "llama",
                               .gguf_architecture = "llama",
                               .default_context = 2048,
                               .qkv_bias = {.key = "attention_bias"},
                               .out_bias = {.key = "attention_bias"},
                               .ffn_bias = {.key = "mlp_bias"},
                               .gguf_rotates_neighbours = true};

}  // namespace plangate::families
