// SPDX-License-Identifier: Apache-2.0
// The tensors that a config calls for. Names are Hugging Face's; values are neutral: norms have
// any 1 already added, `linear_attn.a` is -exp(A_log), and the convolution is [taps][channels].
#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/contract/ops.h"
#include "engine/plan/layer_spec.h"

namespace plangate {

enum class Use {
  kProjection,  // A matrix that takes the pack's weight kind.
  kSensitive,   // A small matrix that is never rounded.
  kRouter,      // A matrix that is always kept in float.
  kLookup,      // An embedding that is not also the head.
  kParameter,   // Plain floats.
};

struct TensorSpec {
  std::string name;
  std::vector<std::size_t> shape;
  Use use;
  int layer;
  Role role;
  std::optional<Slot> slot;  // Nothing outside the layers. A bias has its matrix's.
  bool bias = false;
  std::optional<std::size_t> expert;  // The shared one is numbered after the others.
  bool routed = false;                // Its expert is not the shared one.
  bool in_draft_head = false;
};

inline constexpr std::string_view kEmbeddingName = "model.embed_tokens.weight";
inline constexpr std::string_view kFinalNormName = "model.norm.weight";
inline constexpr std::string_view kHeadName = "lm_head.weight";
inline constexpr std::string_view kRopeName = "model.rope.frequencies";
inline constexpr std::string_view kLocalRopeName = "model.rope.local_frequencies";
inline constexpr std::string_view kPositionsName = "model.embed_positions.weight";

constexpr bool is_rope(std::string_view name) {
  return name == kRopeName || name == kLocalRopeName;
}

// "model.layers.3." + suffix
[[nodiscard]] std::string layer_tensor(std::size_t layer, std::string_view suffix);
// The signs of the rotation, for inputs of that width.
[[nodiscard]] std::string signs_name(std::size_t width);
// The name that a matrix's or a norm's bias would have.
[[nodiscard]] std::string bias_name(std::string_view matrix);
[[nodiscard]] std::string_view head_name(const ModelConfig& config);

// For two matrices of one role and layer: whether they are of one expert, and in one basis.
[[nodiscard]] bool read_one_input(const ModelConfig& config, std::string_view a,
                                  std::string_view b);
// Whether prefill may have a tensor of its own in this one's place.
[[nodiscard]] bool may_have_twin(const TensorSpec& spec);
// The share of tokens that read a tensor whole in plain decoding: none for a look-up, a twin or the
// draft head, and some for a routed expert.
[[nodiscard]] double share_read(const ModelConfig& config, std::string_view name);
[[nodiscard]] std::set<std::size_t> rotated_widths(const ModelConfig& config);

// In the order of use, and then the rotation's signs.
[[nodiscard]] std::vector<TensorSpec> tensor_table(const ModelConfig& config);

}  // namespace plangate
