// SPDX-License-Identifier: Apache-2.0
// A model's settings, rope, rotation and tokenizer as GGUF metadata.
#pragma once

#include "engine/export/gguf_writer.h"
#include "engine/import/source.h"

namespace plangate {

// Also adds rope_freqs.weight where the keys alone cannot give the frequencies. Says what is left
// out.
void add_model_keys(const Source& source, GgufWriter& writer);

}  // namespace plangate
