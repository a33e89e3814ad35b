// SPDX-License-Identifier: Apache-2.0
// A pack: the folder that the engine and the exact oracle run.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "engine/container/container.h"
#include "engine/plan/plan.h"

namespace plangate {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kContainerFile = "model.q4nx";
inline constexpr std::string_view kPlanFile = "plan.json";
inline constexpr std::string_view kTokenizerFile = "tokenizer.spec.json";

struct Pack {
  Path folder;
  std::shared_ptr<const Container> container;
  Plan plan;
};

// Whether the folder holds a pack, whole or damaged.
[[nodiscard]] bool is_pack(const Path& folder);
[[nodiscard]] ModelConfig read_pack_config(const Path& folder);

// Checks the plan against the config and the container's index. `plan_file` replaces the pack's
// own.
[[nodiscard]] Pack load_pack(const Path& folder,
                             const std::optional<Path>& plan_file = std::nullopt);
// Leaves plan.json unread, and derives the plan afresh.
[[nodiscard]] Pack load_pack_deriving_plan(const Path& folder);
// The pack with that component's tensors in every pass.
[[nodiscard]] Pack component_alone(const Pack& pack, Component component);

}  // namespace plangate
