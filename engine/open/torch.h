// SPDX-License-Identifier: Apache-2.0
// Runs `plangate-torch`, the one program that links libtorch.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "engine/hub/pack_cache.h"

namespace plangate {

// Nothing if this build has none.
[[nodiscard]] std::optional<Path> torch_program();
// Waits for it, and refuses if it fails.
void run_torch(const std::string& command, const SourceRef& source,
               std::vector<std::string> arguments, std::size_t threads);

}  // namespace plangate
