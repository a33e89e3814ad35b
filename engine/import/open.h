// SPDX-License-Identifier: Apache-2.0
// Opens a path by what it holds, whatever it is called.
#pragma once

#include <optional>
#include <string>

#include "engine/import/source.h"

namespace plangate {

// The folder of a pack or checkpoint, or the GGUF file, that a path stands for.
[[nodiscard]] Path model_root(const Path& path);

// A Hugging Face or Q4NX folder, a GGUF file or a pack.
[[nodiscard]] Source open_source(const Path& path, const SourceOptions& options = {});
// Reads no weights, so the file need not be a whole model.
[[nodiscard]] std::optional<TokenizerSpec> open_tokenizer(const Path& path);
[[nodiscard]] ChatSettings open_chat(const Path& path);
// Any weights file or folder, a whole model or not.
[[nodiscard]] TensorFiles open_tensors(const Path& path, const SourceOptions& options = {});

// Changes whenever any file that open_source could read does.
[[nodiscard]] std::string source_stamp(const Path& path, const SourceOptions& options);

}  // namespace plangate
