// SPDX-License-Identifier: Apache-2.0
// How GGUF names and orders what the neutral form holds, for a model of a known family.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "engine/import/families/table.h"

namespace plangate {

// Routed experts share a name, and so do fused matrices: GGUF stacks them in one tensor.
[[nodiscard]] std::string gguf_name(const ModelConfig& config, const TensorSpec& spec);

// No key gives it: llama.cpp knows the one model that has another by its number of layers.
[[nodiscard]] float gguf_query_gain(const ModelConfig& config);

// Where GGUF keeps output `index` of a tensor: its row, or for a vector or a convolution, its
// element or channel.
[[nodiscard]] std::function<std::size_t(std::size_t index)> gguf_output_order(
    const ModelConfig& config, const TensorSpec& spec);

}  // namespace plangate
