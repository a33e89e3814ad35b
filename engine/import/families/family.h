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

// What a family calls one of config.json's usual keys.
struct KeyName {
  std::string_view usual;
  std::string_view own;
  bool usual_wins = false;  // Otherwise the usual one has no effect.
};

// Where a checkpoint keeps its tensors, after any prefix.
struct HfPlaces {
  std::string_view layers = "layers.";
  std::string_view embedding = "embed_tokens.weight";
  std::string_view final_norm = "norm.weight";
  std::string_view positions;  // Only a family with no rope has them.
  bool transposed = false;     // Its layers' float matrices are [inputs][outputs].
};

// Which layers have config.json's sliding_window.
enum class WindowRule {
  kUnclear,  // transformers cuts the cache to it, and does not mask by it.
  kAll,
  kListed,       // Those that layer_types names, or else all.
  kPattern,      // Those that it names, or else all but every sliding_window_pattern-th.
  kSwitched,     // All of them with use_sliding_window, whatever layer_types says.
  kLaterLayers,  // With it, those named, or else those from max_window_layers on.
  kNever,
};

struct FamilyExperts {
  bool shared = false;        // One more expert, which every token uses.
  bool dense_layers = false;  // config.json may keep some layers dense.
  Switch normalise;
};

struct Family {
  std::string_view name;   // Its model_type, with or without "_text", and its name in a pack.
  std::string_view alias;  // Another model_type with the same math.
  std::string_view gguf_architecture;
  std::string_view gguf_aliases;  // Other architectures that are read, with spaces between.

  std::size_t default_context = 32768;
  double default_epsilon = 1e-6;
  double default_theta = 10000;
  double default_local_theta = 0;  // With any, layers with a window have a rope of their own.
  std::optional<double> default_rotary_share;  // Without one, partial_rotary_factor is not read.
  std::size_t default_attention_interval = 0;  // With any, the other layers are DeltaNet's.
  std::span<const DefaultSize> default_sizes;
  std::span<const KeyName> key_names;
  std::string_view own_keys;  // The keys that are known only in this family, as a KeyList.
  bool tied_by_default = false;
  bool yarn_means_longrope = false;
  WindowRule window = WindowRule::kUnclear;
  LayerStyle style;               // With the default activation.
  bool scales_embedding = false;  // By the square root of its width.
  // Scores are divided by the square root of this key's size, or else of the head's.
  std::string_view score_scalar_key;
  Switch scales_scores{true}, scales_scores_by_layer;
  Switch qkv_bias, out_bias, ffn_bias, output_gate;
  bool qk_norm = false;
  std::optional<FamilyExperts> experts;

  // Each has only the names that are not the format's usual ones.
  std::span<const SlotName> hf_names, gguf_names, q4nx_names;
  std::string_view hf_draft_layer;  // Starts the names in its draft head's layer, if it has one.
  HfPlaces hf_places;
  // One tensor holds those matrices' rows in turn, under the name that each of their slots has.
  bool fuses_qkv = false, fuses_gate_up = false;
  bool hf_norms_add_one = false;
  bool gguf_rotates_neighbours = false;  // So GGUF interleaves the two halves of each head.

  [[nodiscard]] constexpr bool has_delta_net() const { return default_attention_interval != 0; }
  [[nodiscard]] constexpr bool has_draft_head() const { return !hf_draft_layer.empty(); }
  [[nodiscard]] constexpr bool has_rope() const { return hf_places.positions.empty(); }
  [[nodiscard]] constexpr bool fuses(std::optional<Slot> slot) const {
    return (fuses_qkv && (slot == Slot::kQuery || slot == Slot::kKey || slot == Slot::kValue)) ||
           (fuses_gate_up && (slot == Slot::kGate || slot == Slot::kUp));
  }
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
