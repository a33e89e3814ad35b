// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "engine/base/progress.h"
#include "engine/import/gguf.h"
#include "engine/import/gguf_pre_tokenizers.h"
#include "engine/import/stops.h"
#include "engine/import/vocabulary.h"

namespace plangate {
namespace {

// Token types.
constexpr double kUnknown = 2;
constexpr double kControl = 3;
constexpr double kUserDefined = 4;

// Under tokenizer.ggml. Any key that ends in _token_id is known too.
constexpr auto kHonouredVocabularyKeys =
    names("model", "pre", "tokens", "token_type", "scores", "merges", "add_bos_token",
          "add_eos_token", "add_space_prefix");
// llama.cpp reads these only for other kinds of tokenizer, or not at all.
constexpr auto kVocabularyKeysWithNoEffect =
    names("token_type_count", "add_sep_token", "remove_extra_whitespaces", "precompiled_charsmap",
          "normalizer.lowercase", "normalizer.strip_accents", "normalizer.nfc", "added_tokens",
          "eos_token_ids", "add_padding_token", "add_unknown_token", "add_mask_token",
          "add_cls_token", "clean_spaces", "dna_auto_tags");
constexpr auto kRefusedVocabularyKeys = names("suppress_tokens", "metaspace.prepend_scheme");

void review_vocabulary_keys(const Gguf& file) {
  constexpr std::string_view kPrefix = "tokenizer.ggml.";
  std::vector<std::string_view> unknown;
  for (const std::string_view key : file.keys_under(kPrefix)) {
    const std::string_view name = key.substr(kPrefix.size());
    if (std::ranges::count(kRefusedVocabularyKeys, name) != 0)
      refuse(Reason::kFeatureUnsupported,
             fmt::format("{}: {} is not supported", file.origin(), key),
             "tokenize with another tool, and give --ids");
    if (!name.ends_with("_token_id") && std::ranges::count(kHonouredVocabularyKeys, name) == 0 &&
        std::ranges::count(kVocabularyKeysWithNoEffect, name) == 0)
      unknown.push_back(key);
  }
  if (!unknown.empty())
    notice(fmt::format("warning: {} has keys that have no effect, here or in llama.cpp: {}",
                       file.origin(), join(unknown)));
}

[[noreturn]] void refuse_kind(const Gguf& file, std::string_view key, std::string_view supported) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: {} is \"{}\"; the supported values are {}", file.origin(), key,
                     file.string(key, ""), supported),
         "tokenize with another tool, and give --ids");
}

const PreTokenizer& pre_tokenizer_of(const Gguf& file) {
  std::string_view name = file.string("tokenizer.ggml.pre", "");
  if (name.empty()) {
    notice(
        fmt::format("warning: {} names no pre-tokenizer, so text is split by llama.cpp's default, "
                    "which may not be the model's own",
                    file.origin()));
    name = "default";
  }
  std::vector<std::string_view> supported;
  for (const PreTokenizer& pre : kPreTokenizers) {
    if (pre.names.find(fmt::format(" {} ", name)) != std::string_view::npos) return pre;
    supported.push_back(pre.names.substr(1, pre.names.size() - 2));
  }
  refuse_kind(file, "tokenizer.ggml.pre", join(supported, " "));
}

std::vector<Split> splits_of(const PreTokenizer& pre) {
  std::vector<Split> splits;
  for (const std::string_view pattern : pre.splits) {
    if (!pattern.empty()) splits.push_back({std::string(pattern)});
  }
  return splits;
}

void read_merged(const Gguf& file, std::span<const std::string_view> tokens,
                 const PreTokenizer& pre, TokenizerSpec& spec) {
  spec.splits = splits_of(pre);
  spec.nfc = pre.nfc;
  spec.whole_words = pre.whole_words;
  Vocabulary vocabulary(spec, file.origin());
  for (std::size_t id = 0; id < tokens.size(); ++id) vocabulary.add_piece(tokens[id], id);
  // A repeated merge keeps its first rank here, and its last in a spec.
  std::unordered_set<std::string_view> seen;
  for (const std::string_view merge : file.strings("tokenizer.ggml.merges")) {
    if (seen.insert(merge).second) vocabulary.add_merge(merge);
  }
}

void read_scored(const Gguf& file, std::span<const std::string_view> tokens, TokenizerSpec& spec) {
  spec.pieces.assign(tokens.begin(), tokens.end());
  spec.alphabet = Alphabet::kCharacters;
  spec.space_prefix = file.number("tokenizer.ggml.add_space_prefix", 1) != 0
                          ? SpacePrefix::kEveryRun
                          : SpacePrefix::kNone;
  spec.prefix_even_after_space = true;
  if (!file.has("tokenizer.ggml.scores")) return spec.scores.resize(tokens.size());
  for (const double score : file.numbers("tokenizer.ggml.scores")) {
    if (!(std::abs(score) <= std::numeric_limits<float>::max()))
      file.reject("tokenizer.ggml.scores", "finite");
    spec.scores.push_back(static_cast<float>(score));
  }
}

std::vector<double> token_types(const Gguf& file, std::size_t count) {
  std::vector<double> types = file.has("tokenizer.ggml.token_type")
                                  ? file.numbers("tokenizer.ggml.token_type")
                                  : std::vector<double>(count);
  if (types.size() != count)
    file.reject("tokenizer.ggml.token_type", fmt::format("{} long, like the tokens", count));
  const KnownTokens known = gguf_known_tokens(file);
  for (const Token id : known.control) types[id] = types[id] == kUnknown ? kUnknown : kControl;
  for (const Token id : known.printed) types[id] = kUserDefined;
  for (const Token id : known.ordinary) types[id] = 0;
  return types;
}

// GGUF has no key for a token that strips spaces, so llama.cpp goes by the model's name.
void strip_after_phi3_tokens(const Gguf& file, TokenizerSpec& spec) {
  std::string name(file.string("general.name", ""));
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name.find("phi-3") == std::string::npos && name.find("phi3") == std::string::npos) return;
  for (AddedToken& token : spec.added)
    token.strip_right =
        std::ranges::count(names("<unk>", "<s>", "<|endoftext|>"), spec.text_of(token)) == 0;
}

}  // namespace

std::optional<std::string_view> gguf_pre_tokenizer(const TokenizerSpec& spec) {
  for (const PreTokenizer& pre : kPreTokenizers) {
    if (splits_of(pre) == spec.splits && pre.nfc == spec.nfc &&
        pre.whole_words == spec.whole_words && spec.space_prefix == SpacePrefix::kNone)
      return pre.names.substr(1, pre.names.find(' ', 1) - 1);
  }
  return std::nullopt;
}

std::optional<TokenizerSpec> read_gguf_tokenizer(const Gguf& file) {
  const std::string_view model = file.string("tokenizer.ggml.model", "none");
  if (model == "none" || model == "no_vocab") return std::nullopt;
  if (model != "gpt2" && model != "llama")
    refuse_kind(file, "tokenizer.ggml.model", "gpt2 and llama");
  const bool scored = model == "llama";
  const std::vector<std::string_view> tokens = file.strings("tokenizer.ggml.tokens");
  if (tokens.empty()) file.reject("tokenizer.ggml.tokens", "a vocabulary");
  review_vocabulary_keys(file);
  const std::vector<double> types = token_types(file, tokens.size());
  const PreTokenizer* pre = scored ? nullptr : &pre_tokenizer_of(file);

  TokenizerSpec spec{.overlaps = Overlaps::kLongestAnywhere};
  scored ? read_scored(file, tokens, spec) : read_merged(file, tokens, *pre, spec);
  for (Token id = 0; id < tokens.size(); ++id) {
    if (types[id] != kUnknown && types[id] != kControl && types[id] != kUserDefined) continue;
    spec.pieces[id] = tokens[id];
    // Text outside the printable alphabet must not stand in for the piece that has its bytes.
    const bool mergeable = scored || to_printable(tokens[id]) == tokens[id];
    spec.added.push_back({.id = id, .special = types[id] != kUserDefined, .mergeable = mergeable});
    if (scored && types[id] == kUnknown) spec.unknown = id;
  }
  strip_after_phi3_tokens(file, spec);
  const auto token = [&](std::string_view key, std::size_t usual) {
    const std::size_t id = file.size(key, scored ? std::optional(usual) : std::nullopt);
    if (id >= tokens.size()) file.reject(key, fmt::format("under {}", tokens.size()));
    return static_cast<Token>(id);
  };
  if (file.number("tokenizer.ggml.add_bos_token", scored || pre->bos ? 1 : 0) != 0)
    spec.before = {token("tokenizer.ggml.bos_token_id", 1)};
  if (file.number("tokenizer.ggml.add_eos_token", 0) != 0)
    spec.after = {token("tokenizer.ggml.eos_token_id", 2)};
  return spec;
}

}  // namespace plangate
