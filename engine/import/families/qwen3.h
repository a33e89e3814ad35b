// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr Family kQwen3{.name = "qwen3",
                               .gguf_architecture = "qwen3",
                               .qkv_bias = {.key = "attention_bias"},
                               .out_bias = {.key = "attention_bias"},
                               .qk_norm = true};

}  // namespace plangate::families
