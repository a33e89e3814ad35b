// SPDX-License-Identifier: Apache-2.0
// What llama.cpp can run. GGUF has keys for more, but each architecture there reads only its own
// few, and passes over the others in silence.
#pragma once

#include <cstddef>
#include <string_view>

#include "engine/import/source.h"

namespace plangate {

// The optional parts that one architecture has in llama.cpp's src/models.
struct LlamaCppModel {
  std::string_view architecture;
  bool qkv_bias = false;
  bool other_biases = false;   // On the attention's output and the feed-forward network.
  bool rope_divisors = false;  // It reads rope_freqs.weight.
  bool partial_rope = false;   // It can rotate a part of each head.
  bool any_head_size = true;   // Otherwise the heads together are as wide as the model.
};

// Refuses a model whose layers llama.cpp would not load, or would compute in another way.
[[nodiscard]] const LlamaCppModel& llama_cpp_model(const Source& source);

[[noreturn]] void refuse_export(const Source& source, std::string_view what);

// Every so many layers, one is attention.
[[nodiscard]] std::size_t attention_interval(const ModelConfig& config);

}  // namespace plangate
