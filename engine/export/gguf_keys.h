// SPDX-License-Identifier: Apache-2.0
// A model's settings, rope and rotation as GGUF metadata.
#pragma once

#include "engine/export/gguf_writer.h"
#include "engine/export/llama_cpp.h"

namespace plangate {

void add_model_keys(const Source& source, const LlamaCppModel& model, GgufWriter& writer);

}  // namespace plangate
