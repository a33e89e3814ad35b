// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/base/thread_pool.h"
#include "engine/export/gguf_blocks.h"

namespace plangate {

// Writes the model atomically, each tensor in the narrowest type that holds it exactly, and gives
// the number of tensors of each type. With `ternary`, refuses a t2 matrix that that type cannot
// hold.
std::map<std::string, std::size_t> export_gguf(const Source& source,
                                               std::optional<TernaryType> ternary, const Path& path,
                                               ThreadPool& pool);

}  // namespace plangate
