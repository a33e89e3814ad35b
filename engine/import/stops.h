// SPDX-License-Identifier: Apache-2.0
// The tokens at which generation ends.
#pragma once

#include <cstddef>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/numbers.h"
#include "engine/import/gguf.h"

namespace plangate {

// As in transformers, generation_config.json replaces `config`, the root of config.json.
[[nodiscard]] std::vector<Token> hf_stop_tokens(const Path& folder, const Field& config);

// As in llama.cpp: those that the keys name, and then those that it knows by their text.
[[nodiscard]] std::vector<Token> gguf_stop_tokens(const Gguf& file, std::size_t vocabulary);

// What llama.cpp makes of tokens that it knows by their text, whatever type the file gives them.
struct KnownTokens {
  std::vector<Token> stops;
  std::vector<Token> control;
  std::vector<Token> printed;  // Found in text, and not special.
  std::vector<Token> ordinary;
};
[[nodiscard]] KnownTokens gguf_known_tokens(const Gguf& file);

}  // namespace plangate
