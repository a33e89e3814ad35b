// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/qwen3.h"

namespace plangate::families {

inline constexpr Family kQwen3Moe = kQwen3.with_experts(
    "qwen3_moe", "qwen3moe", {.dense_layers = true, .normalise = {.key = "norm_topk_prob"}});

}  // namespace plangate::families
