// SPDX-License-Identifier: Apache-2.0
// Hugging Face folders.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/import/families/table.h"
#include "engine/import/rope.h"
#include "engine/import/source.h"

namespace plangate {

struct HfConfig {
  ModelConfig model;
  RopeSettings rope;
  const Family& family;
};

[[nodiscard]] HfConfig read_hf_config(const Path& folder);
[[nodiscard]] TensorFiles read_safetensors(const Path& file);
// Through the index, if there is one.
[[nodiscard]] TensorFiles read_hf_tensors(const Path& folder);
// The shard files that an index names. Refuses a name that leads out of its folder.
[[nodiscard]] std::vector<std::string> shards_of(const Path& index);
// As transformers' AutoTokenizer reads the folder. Nothing if it has no vocabulary.
[[nodiscard]] std::optional<TokenizerSpec> read_hf_tokenizer(const Path& folder);

[[nodiscard]] Source read_hf_model(const Path& folder);
// Sets the source's draft head from the files' mtp tensors. A refusal leaves the source as it was.
// Requires a family that has one.
void read_hf_draft_head(const TensorFiles& files, Source& source);

}  // namespace plangate
