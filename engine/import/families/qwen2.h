// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr Family kQwen2{.name = "qwen2", .gguf_architecture = "qwen2", .qkv_bias = {true}};

}  // namespace plangate::families
