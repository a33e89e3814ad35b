// SPDX-License-Identifier: Apache-2.0
// The tensors that a config calls for. Names are Hugging Face's; values are neutral: norms have
// any 1 already added, `linear_attn.a` is -exp(A_log), and the convolution is [taps][channels].
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/ops.h"
#include "engine/plan/config.h"

namespace plangate {

enum class Use {
  kProjection,  // A matrix that takes the pack's weight kind.
  kSensitive,   // A small matrix that is never rounded.
  kLookup,      // An embedding that is not also the head.
  kParameter,   // Plain floats.
};

struct TensorSpec {
  std::string name;
  std::vector<std::size_t> shape;
  Use use;
  int layer;
  Role role;
};

inline constexpr std::string_view kEmbeddingName = "model.embed_tokens.weight";
inline constexpr std::string_view kFinalNormName = "model.norm.weight";
inline constexpr std::string_view kHeadName = "lm_head.weight";
inline constexpr std::string_view kRopeName = "model.rope.frequencies";

// "model.layers.3." + suffix
[[nodiscard]] std::string layer_tensor(std::size_t layer, std::string_view suffix);
// The name that a matrix's bias would have.
[[nodiscard]] std::string bias_name(std::string_view matrix);
[[nodiscard]] std::string_view head_name(const ModelConfig& config);

// In the order of use.
[[nodiscard]] std::vector<TensorSpec> tensor_table(const ModelConfig& config);

}  // namespace plangate
