// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/qwen3_5.h"

namespace plangate::families {

inline constexpr Family kQwen35Moe =
    kQwen35.with_experts("qwen3_5_moe", "qwen35moe", {.shared = true, .normalise = {true}});

}  // namespace plangate::families
