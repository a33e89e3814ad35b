// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "engine/import/families/bitnet.h"
#include "engine/import/families/gemma3_text.h"
#include "engine/import/families/gpt2.h"
#include "engine/import/families/llama.h"
#include "engine/import/families/mistral.h"
#include "engine/import/families/phi3.h"
#include "engine/import/families/qwen2.h"
#include "engine/import/families/qwen3.h"
#include "engine/import/families/qwen3_5.h"
#include "engine/import/families/qwen3_5_moe.h"
#include "engine/import/families/qwen3_moe.h"
#include "engine/plan/tensor_table.h"

namespace plangate {

// Of those that share an architecture, a GGUF file is the first.
inline constexpr std::array kFamilies{families::kLlama,   families::kQwen2,    families::kQwen3,
                                      families::kQwen35,  families::kQwen3Moe, families::kQwen35Moe,
                                      families::kMistral, families::kBitnet,   families::kGemma3,
                                      families::kPhi3,    families::kGpt2};

// Null if none has that name. A pack's config may give any.
[[nodiscard]] inline const Family* find_family(std::string_view name) {
  const auto* found = std::ranges::find(kFamilies, name, &Family::name);
  return found != kFamilies.end() ? found : nullptr;
}

// What follows from the family alone. Requires the hidden size.
inline void set_family(ModelConfig& config, const Family& family) {
  config.family = family.name;
  config.style = family.style;
  config.learned_positions = !family.has_rope();
  if (family.scales_embedding) config.embedding_gain = std::sqrt(static_cast<float>(config.hidden));
}

// For scores that are divided by the square root of `scalar`.
[[nodiscard]] inline float query_gain_for(std::size_t head_dim, std::size_t scalar) {
  return static_cast<float>(std::sqrt(static_cast<double>(head_dim) / static_cast<double>(scalar)));
}

// A layer's tensor as `names` calls it within the layer. Nothing if they lack its slot.
[[nodiscard]] inline std::optional<std::string> name_in(std::span<const SlotName> names,
                                                        const TensorSpec& spec) {
  const auto found =
      std::ranges::find_if(names, [&](SlotName own) { return own.slot == spec.slot; });
  if (found == names.end()) return std::nullopt;
  return spec.bias ? bias_name(found->name) : std::string(found->name);
}

}  // namespace plangate
