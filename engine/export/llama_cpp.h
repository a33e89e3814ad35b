// SPDX-License-Identifier: Apache-2.0
// What llama.cpp can run. GGUF has keys for more, but each architecture there reads only its own
// few, and passes over the others in silence.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "engine/import/source.h"

namespace plangate {

// The optional parts that one architecture has in llama.cpp's src/models.
struct LlamaCppModel {
  std::string_view architecture;
  bool qkv_bias = false;
  bool other_biases = false;  // On the attention's output and the feed-forward network.
  std::span<const std::string_view> rope_divisors;  // The tensors of them that it reads.
  bool partial_rope = false;                        // It can rotate a part of each head.
  bool any_head_size = true;               // Otherwise the heads together are as wide as the model.
  std::optional<Nonlinearity> activation;  // If it is not the family's default.
  bool own_head = true;                    // It reads output.weight.
  bool window = false;
  std::string_view only_in;  // The forks that have it, if llama.cpp itself does not.
};

// Refuses a model whose layers llama.cpp would not load, or would compute in another way.
[[nodiscard]] const LlamaCppModel& llama_cpp_model(const Source& source);

[[noreturn]] void refuse_export(const Source& source, std::string_view what,
                                std::string remedy = "keep the model as a pack");

// Every so many layers, one has no window.
[[nodiscard]] std::size_t window_period(const ModelConfig& config);
// Every so many layers, one is attention.
[[nodiscard]] std::size_t attention_interval(const ModelConfig& config);

}  // namespace plangate
