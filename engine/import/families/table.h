// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "engine/import/families/llama.h"
#include "engine/import/families/qwen2.h"
#include "engine/import/families/qwen3.h"
#include "engine/import/families/qwen3_5.h"
#include "engine/import/families/qwen3_5_moe.h"
#include "engine/import/families/qwen3_moe.h"
#include "engine/plan/tensor_table.h"

namespace plangate {

inline constexpr std::array kFamilies{families::kLlama,  families::kQwen2,    families::kQwen3,
                                      families::kQwen35, families::kQwen3Moe, families::kQwen35Moe};

// Null if none has that name. A pack's config may give any.
[[nodiscard]] inline const Family* find_family(std::string_view name) {
  const auto* found = std::ranges::find(kFamilies, name, &Family::name);
  return found != kFamilies.end() ? found : nullptr;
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
