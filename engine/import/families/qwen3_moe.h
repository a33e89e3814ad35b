// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/qwen3.h"

namespace plangate::families {

inline constexpr DefaultSize kQwen3MoeSizes[]{{"num_key_value_heads", 4},
                                              {"num_experts", 128},
                                              {"num_experts_per_tok", 8},
                                              {"moe_intermediate_size", 768},
                                              {"sliding_window", 4096}};

inline constexpr Family kQwen3Moe = kQwen3.with_experts(
    "qwen3_moe", "qwen3moe", {.dense_layers = true, .normalise = {.key = "norm_topk_prob"}},
    kQwen3MoeSizes, WindowRule::kSwitched);

}  // namespace plangate::families
