// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/export/gguf_writer.h"
#include "engine/export/llama_cpp.h"

namespace plangate {

// Writes only keys that llama.cpp reads. Where those cannot give the model's frequencies, adds
// rope_freqs.weight, or refuses if the architecture does not read it.
void add_rope_keys(const Source& source, const LlamaCppModel& model, GgufWriter& writer);

}  // namespace plangate
