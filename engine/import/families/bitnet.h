// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr DefaultSize kBitnetSizes[]{{"num_key_value_heads", 5}};

// llama.cpp's own `bitnet` is an earlier model with SiLU. The other two are its forks'.
inline constexpr std::string_view kBitnetWithSilu = "bitnet";

inline constexpr Family kBitnet{
    .name = "bitnet",
    .gguf_architecture = "bitnet-b1.58",
    .gguf_aliases = "bitnet-25 bitnet",
    .default_context = 2048,
    .default_epsilon = 1e-5,
    .default_theta = 500000,
    .default_sizes = kBitnetSizes,
    .style = {.inner_norms = true, .activation = Nonlinearity::kReluSquared},
    .qkv_bias = {.key = "attention_bias"},
    .out_bias = {.key = "attention_bias"}};

}  // namespace plangate::families
