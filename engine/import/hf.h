// SPDX-License-Identifier: Apache-2.0
// Hugging Face folders.
#pragma once

#include <map>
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
  RopeSettings local_rope;  // Of the layers with a window, if they have their own.

  // For a spec of which is_rope holds.
  [[nodiscard]] SourceTensor frequencies(const TensorSpec& spec, const Path& folder) const;
};

// The key, as the family spells it in that config.
[[nodiscard]] std::string_view key_in(const Field& text, const Family& family,
                                      std::string_view usual);
// A key that is left out takes the family's default, or else `absent`, as a null does. Without
// either it is refused.
[[nodiscard]] std::size_t size_in(const Field& text, const Family& family, std::string_view usual,
                                  std::size_t high,
                                  std::optional<std::size_t> absent = std::nullopt);
// Refuses a model_type that is not supported.
[[nodiscard]] const Family& family_of(const Field& root);

// config.json, parsed. The fields point into it.
class HfSettings {
 public:
  explicit HfSettings(const Path& folder);
  HfSettings(const HfSettings&) = delete;
  HfSettings& operator=(const HfSettings&) = delete;

  [[nodiscard]] const JsonOrigin& origin() const { return origin_; }
  [[nodiscard]] Field root() const { return {json_, origin_}; }
  // The text model's part, which may be the whole.
  [[nodiscard]] Field text() const;

 private:
  Json json_;
  JsonOrigin origin_;
};

// Leaves unknown keys and the weights' storage to the readers of whole models.
[[nodiscard]] HfConfig read_hf_config(const Path& folder);
// Requires the head's size and the stated context, which YaRN extends and LongRoPE shortens.
void read_hf_rope(const Field& text, HfConfig& config);
// Requires the layers and the rope.
void read_hf_window(const Field& text, HfConfig& config);
[[nodiscard]] TensorFiles read_safetensors(const Path& file);
// The file or index that transformers would read: the one that config.json names, or else
// model.safetensors, or else its index. Empty if there is none.
[[nodiscard]] Path hf_weights_file(const Path& folder);
// As they are stored, so a quantised matrix is several tensors.
[[nodiscard]] TensorFiles read_hf_tensors(const Path& folder);
// The shard files that an index names. Refuses a name that leads out of its folder.
[[nodiscard]] std::vector<std::string> shards_of(const Path& index);
// As transformers' AutoTokenizer reads the folder. Nothing if it has no vocabulary.
[[nodiscard]] std::optional<TokenizerSpec> read_hf_tokenizer(const Path& folder);
// The texts of the tokens that transformers calls bos_token and the like.
[[nodiscard]] std::map<std::string, std::string> hf_token_roles(const Path& folder);

[[nodiscard]] Source read_hf_model(const Path& folder, const SourceOptions& options);
// Sets the source's draft head from the files' mtp tensors. A refusal leaves the source as it was.
// Requires a family that has one.
void read_hf_draft_head(const TensorFiles& files, Source& source);

}  // namespace plangate
