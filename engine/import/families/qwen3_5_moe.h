// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/qwen3_5.h"

namespace plangate::families {

inline constexpr DefaultSize kQwen35MoeSizes[]{{"num_key_value_heads", 2},
                                               {"head_dim", 256},
                                               {"linear_num_key_heads", 16},
                                               {"linear_num_value_heads", 32},
                                               {"linear_key_head_dim", 128},
                                               {"linear_value_head_dim", 128},
                                               {"linear_conv_kernel_dim", 4},
                                               {"num_experts", 256},
                                               {"num_experts_per_tok", 8},
                                               {"moe_intermediate_size", 512},
                                               {"shared_expert_intermediate_size", 512}};

inline constexpr Family kQwen35Moe =
    kQwen35.with_experts("qwen3_5_moe", "qwen35moe", {.shared = true, .normalise = {true}},
                         kQwen35MoeSizes, WindowRule::kNever);

}  // namespace plangate::families
