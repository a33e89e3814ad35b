// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/base/thread_pool.h"
#include "engine/export/gguf_blocks.h"
#include "engine/export/gguf_vocabulary.h"

namespace plangate {

struct ExportChoices {
  TokenizerExport tokenizer = TokenizerExport::kExact;
  bool exact_weights = false;  // A matrix becomes floats sooner than round a group near zero.
};

// Writes the model atomically, each tensor in the narrowest of llama.cpp's types that holds it, and
// gives the number of tensors of each type. Refuses a model that llama.cpp would run differently.
// With `ternary`, refuses a t2 matrix that that type cannot hold exactly.
std::map<std::string, std::size_t> export_gguf(const Source& source,
                                               std::optional<TernaryType> ternary, const Path& path,
                                               ThreadPool& pool, const ExportChoices& choices = {});

}  // namespace plangate
