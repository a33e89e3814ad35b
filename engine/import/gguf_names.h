// SPDX-License-Identifier: Apache-2.0
// How GGUF names and orders what the neutral form holds.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/plan/tensor_table.h"

namespace plangate {

// Neutral family, GGUF architecture.
inline constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kGgufArchitectures{
    {{"llama", "llama"},
     {"qwen2", "qwen2"},
     {"qwen3", "qwen3"},
     {"qwen3_5", "qwen35"},
     {"qwen3_moe", "qwen3moe"},
     {"qwen3_5_moe", "qwen35moe"}}};

// Routed experts share a name: GGUF stacks them in one tensor.
[[nodiscard]] std::string gguf_name(const ModelConfig& config, const TensorSpec& spec);

// Where GGUF keeps output `index` of a tensor: its row, or for a vector or a convolution, its
// element or channel.
[[nodiscard]] std::function<std::size_t(std::size_t index)> gguf_output_order(
    const ModelConfig& config, const TensorSpec& spec);

}  // namespace plangate
