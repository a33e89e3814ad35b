// SPDX-License-Identifier: Apache-2.0
// What a Hugging Face folder says about its tokenizer, outside the vocabulary's own file.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/import/vocabulary.h"

namespace plangate {

// A tokenizer's file of JSON. One that is absent reads as an empty object.
class TokenizerFile {
 public:
  explicit TokenizerFile(const Path& path);

  [[nodiscard]] bool exists() const { return exists_; }
  [[nodiscard]] Field root() const { return {json_, origin_}; }

 private:
  bool exists_;
  Json json_;
  JsonOrigin origin_;
};

// The classes of transformers. Each but the first takes only the pieces, the merges and the
// post-processor from tokenizer.json, and has steps of its own.
enum class TokenizerClass {
  kAsWritten,
  kLlama,
  kCodeLlama,
  kGemma,
  kGpt2,
  kGptNeoX,
  kQwen2,
  kQwen35
};
constexpr auto enum_names(TokenizerClass /*unused*/) {
  return names("TokenizersBackend", "LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer",
               "GPT2Tokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer", "Qwen3_5Tokenizer");
}

// The class that AutoTokenizer takes, given tokenizer_config.json and config.json. Refuses others.
[[nodiscard]] TokenizerClass tokenizer_class_of(const Field& settings, const Field& config);
// Refuses a key of tokenizer_config.json that would change the result and is not honoured, and
// warns of any that is unknown.
void review_tokenizer_settings(const Field& settings, const Field& config, std::size_t pieces);

// The tokens that transformers adds to a vocabulary.
struct ListedTokens {
  std::map<std::size_t, WrittenToken> numbered;
  // By keys such as bos_token, in the order of adding. A role may be given no token.
  std::vector<std::pair<std::string, std::optional<WrittenToken>>> roles;
  std::vector<WrittenToken> extra;
  bool extra_is_final = false;  // Otherwise a SentencePiece model's own tokens replace them.

  // Null if the role has no token.
  [[nodiscard]] const WrittenToken* in_role(std::string_view role) const;
};

// From `settings`, or if that has no added_tokens_decoder, also from special_tokens_map.json,
// added_tokens.json and `json`, the root of tokenizer.json. `usual` gives the class's own roles.
[[nodiscard]] ListedTokens listed_tokens(const Path& folder, const Field& settings,
                                         const Field& json, const Json& usual);

}  // namespace plangate
