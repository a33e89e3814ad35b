// SPDX-License-Identifier: Apache-2.0
// A model's tokenizer and stop tokens as GGUF metadata.
#pragma once

#include "engine/export/gguf_writer.h"
#include "engine/import/source.h"

namespace plangate {

// What to do with a tokenizer that llama.cpp would not follow: refuse, write the nearest one and
// say how it differs, or leave out any.
enum class TokenizerExport { kExact, kNearest, kNone };
constexpr auto enum_names(TokenizerExport /*unused*/) { return names("exact", "nearest", "none"); }

void add_tokenizer_keys(const Source& source, TokenizerExport choice, GgufWriter& writer);

}  // namespace plangate
