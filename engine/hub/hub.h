// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/hub/settings.h"

namespace plangate {

// org/name, then optionally :QUANT to choose a GGUF file, and @REVISION, which may have slashes.
struct HubId {
  std::string repository;
  std::string quant;
  std::string revision = "main";
};

// Nothing for text that is, or was plainly meant as, a local path.
[[nodiscard]] std::optional<HubId> parse_hub_id(std::string_view text);

enum class Need { kTokenizer, kModel };

// The local folder or GGUF file, after downloading whatever is missing.
[[nodiscard]] Path fetch_from_hub(const HubId& id, const HubSettings& settings, Need need);

}  // namespace plangate
