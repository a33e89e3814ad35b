// SPDX-License-Identifier: Apache-2.0
// The neutral description of a model, in which every source format ends.
#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"
#include "engine/base/numbers.h"
#include "engine/contract/ops.h"

namespace plangate {

enum class Mixer { kAttn, kGdn };
constexpr auto enum_names(Mixer /*unused*/) { return names("attn", "gdn"); }

struct AttentionConfig {
  std::size_t heads = 0;
  std::size_t kv_heads = 0;
  std::size_t head_dim = 0;
  std::size_t rotary_dims = 0;  // 0 only with learned positions.
  float rope_gain = 1;          // Multiplies every cosine and sine.
  bool qkv_bias = false;
  bool out_bias = false;
  bool qk_norm = false;
  bool output_gate = false;          // Each head of q_proj is then its query, followed by its gate.
  float query_gain = 1;              // For scores that are not scaled by 1 / sqrt(head_dim).
  bool query_gain_by_layer = false;  // Layer i divides that by i + 1.

  [[nodiscard]] std::size_t query_width() const { return heads * head_dim; }
  [[nodiscard]] std::size_t kv_width() const { return kv_heads * head_dim; }
  bool operator==(const AttentionConfig&) const = default;
};

// Attention layers in which a token sees only itself and the `size - 1` before it.
struct WindowConfig {
  std::size_t size = 0;
  std::set<std::size_t> layers;
  bool own_rope = false;  // They have frequencies of their own, and this gain.
  float rope_gain = 1;

  bool operator==(const WindowConfig&) const = default;
};

// What families vary around their mixers.
struct LayerStyle {
  bool layer_norm = false;    // Every norm also centres its input, and has a bias.
  bool inner_norms = false;   // Before the mixer's and the network's last products.
  bool output_norms = false;  // After them.
  bool gated = true;          // The network multiplies its activation by a second product.
  Nonlinearity activation = Nonlinearity::kSilu;

  [[nodiscard]] constexpr OpKind norm_op() const {
    return layer_norm ? OpKind::kLayerNorm : OpKind::kRmsNorm;
  }
  [[nodiscard]] constexpr OpKind activation_op() const {
    return gated && activation == Nonlinearity::kSilu ? OpKind::kSiluGate : OpKind::kActivate;
  }
  bool operator==(const LayerStyle&) const = default;
};

// Gated DeltaNet. Value head j reads key head j / (value_heads / key_heads).
struct GdnConfig {
  std::size_t key_heads = 0;
  std::size_t value_heads = 0;
  std::size_t key_dim = 0;
  std::size_t value_dim = 0;
  std::size_t conv_taps = 0;
  // out_proj's columns are in GGUF's order of heads, since moving them would split its groups.
  bool tiled_output = false;

  [[nodiscard]] std::size_t value_width() const { return value_heads * value_dim; }
  [[nodiscard]] std::size_t channels() const { return 2 * key_heads * key_dim + value_width(); }
  // Where GGUF keeps a value head.
  [[nodiscard]] std::size_t tiled_slot(std::size_t head) const {
    const std::size_t ratio = value_heads / key_heads;
    return head % ratio * key_heads + head / ratio;
  }
  bool operator==(const GdnConfig&) const = default;
};

// A mixture of experts, in place of a layer's feed-forward network.
struct MoeConfig {
  std::size_t experts = 0;
  std::size_t active = 0;  // For each token.
  std::size_t width = 0;
  std::size_t shared_width = 0;  // Of one more expert, which every token uses; 0 for none.
  bool normalise = false;        // The active experts' weights sum to 1.
  std::set<std::size_t> dense_layers;

  bool operator==(const MoeConfig&) const = default;
};

// Weights stored in a rotated basis: see `hadamard` in docs/numerics.md.
struct HadamardConfig {
  std::size_t block = 0;
  std::set<std::string, std::less<>> folded;  // Matrices that take a rotated input.
  bool embedding = false;                     // Its rows must be rotated back.

  bool operator==(const HadamardConfig&) const = default;
};

struct ModelConfig {
  std::string family;
  std::size_t vocabulary = 0;
  std::size_t hidden = 0;
  std::size_t ffn = 0;  // 0 if every layer has experts.
  std::size_t context = 0;
  float norm_epsilon = 0;
  bool tied_head = false;
  bool ffn_bias = false;
  std::vector<Mixer> layers;
  AttentionConfig attention;
  GdnConfig gdn;            // All zeros if no layer is one.
  MoeConfig moe;            // All zeros for a dense model.
  HadamardConfig hadamard;  // All zeros for one that is not rotated.
  std::vector<Token> stop_tokens;
  bool draft_head = false;  // An MTP head: one more attention layer, which only drafts.
  LayerStyle style;
  WindowConfig window;  // All zeros if no layer has one.
  float embedding_gain = 1;
  bool learned_positions = false;  // A row for each position is added to the embedding.

  [[nodiscard]] bool has(Mixer mixer) const {
    return std::ranges::find(layers, mixer) != layers.end();
  }
  [[nodiscard]] bool has_experts(std::size_t layer) const {
    return moe.experts != 0 && !moe.dense_layers.contains(layer);
  }
  // A window as long as the context hides nothing.
  [[nodiscard]] bool has_window() const { return !window.layers.empty() && window.size < context; }
  bool operator==(const ModelConfig&) const = default;
};

// Limits, all well above what published models need. Positions stay exact in a float.
inline constexpr std::size_t kMaxLayers = 1024;
inline constexpr std::size_t kMaxWidth = 262144;
inline constexpr std::size_t kMaxVocabulary = 1 << 22;
inline constexpr std::size_t kMaxContext = 1 << 24;
inline constexpr std::size_t kMaxHeads = 1024;
inline constexpr std::size_t kMaxHeadDim = 1024;
inline constexpr std::size_t kMaxConvTaps = 16;
inline constexpr std::size_t kMaxExperts = 1024;
inline constexpr std::size_t kMaxExpertsInAll = 65536;

// Refuses settings that are out of range or contradict each other, blaming `origin`.
void validate(const ModelConfig& config, const JsonOrigin& origin);

inline constexpr std::string_view kConfigFormat = "plangate.config";
[[nodiscard]] Json to_json(const ModelConfig& config);
[[nodiscard]] ModelConfig config_from(const Json& json, const JsonOrigin& origin);

}  // namespace plangate
