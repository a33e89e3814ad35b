// SPDX-License-Identifier: Apache-2.0
// How a family of models is published. The readers and the GGUF export follow these rows, and the
// layers' settings end in ModelConfig, from which a pack alone gives its LayerSpecs.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "engine/plan/layer_spec.h"

namespace plangate {

// A setting has `value`, unless the family has a key for it and config.json gives that key.
struct Switch {
  bool value = false;
  std::string_view key;
};

// What a source calls a slot's tensor, within its layer.
struct SlotName {
  Slot slot;
  std::string_view name;
};

// The size that transformers takes for a key which config.json leaves out.
struct DefaultSize {
  std::string_view key;
  std::size_t value;
};

// Which layers have config.json's sliding_window, where it gives no layer_types.
enum class WindowRule {
  kAlways,       // All of them.
  kSwitched,     // All of them with use_sliding_window, whatever layer_types says.
  kLaterLayers,  // Those from max_window_layers on, with use_sliding_window.
  kNever,
};

struct FamilyExperts {
  bool shared = false;        // One more expert, which every token uses.
  bool dense_layers = false;  // config.json may keep some layers dense.
  Switch normalise;
};

struct Family {
  std::string_view name;  // Its model_type, also with "_text" after it, and its name in a pack.
  std::string_view gguf_architecture;

  std::size_t default_context = 32768;
  double default_rotary_share = 1;  // Only a family with less reads partial_rotary_factor.
  std::size_t default_attention_interval = 0;  // With any, the other layers are DeltaNet's.
  std::span<const DefaultSize> default_sizes;
  WindowRule window = WindowRule::kAlways;
  Switch qkv_bias, out_bias, ffn_bias, output_gate;
  bool qk_norm = false;
  std::optional<FamilyExperts> experts;

  // Each has only the names that are not the format's usual ones.
  std::span<const SlotName> hf_names, gguf_names, q4nx_names;
  std::string_view hf_draft_layer;  // Starts the names in its draft head's layer, if it has one.
  bool hf_norms_add_one = false;
  bool gguf_rotates_neighbours = false;  // So GGUF interleaves the two halves of each head.

  [[nodiscard]] constexpr bool has_delta_net() const { return default_attention_interval != 0; }
  [[nodiscard]] constexpr bool has_draft_head() const { return !hf_draft_layer.empty(); }
  [[nodiscard]] constexpr Family with_experts(std::string_view own_name,
                                              std::string_view architecture, FamilyExperts own,
                                              std::span<const DefaultSize> sizes,
                                              WindowRule rule) const {
    Family family = *this;
    family.name = own_name;
    family.gguf_architecture = architecture;
    family.experts = std::optional(own);
    family.default_sizes = sizes;
    family.window = rule;
    return family;
  }
};

}  // namespace plangate
