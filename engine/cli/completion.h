// SPDX-License-Identifier: Apache-2.0
// Help with typing commands.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/names.h"

namespace plangate {

struct CommandShape {
  struct Flag {
    std::string name;
    std::vector<std::string> choices;
  };

  std::string path;  // Such as "plangate cache clean".
  std::vector<std::string> subcommands;
  std::vector<Flag> flags;
};

enum class Shell { kBash, kZsh, kFish };
constexpr auto enum_names(Shell /*unused*/) { return names("bash", "zsh", "fish"); }

[[nodiscard]] std::string completion_script(Shell shell, const std::vector<CommandShape>& commands);
// The one that `typed` is most likely a slip for, if any is near.
[[nodiscard]] std::optional<std::string> likely_meant(std::string_view typed,
                                                      const std::vector<std::string>& known);

}  // namespace plangate
