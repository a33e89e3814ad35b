// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/import/gguf.h"
#include "engine/import/hf.h"

namespace plangate {
namespace {

// Token types.
constexpr double kUnknown = 2;
constexpr double kControl = 3;
constexpr double kUserDefined = 4;

// A GGUF file names its pre-tokenizer; these are the steps of each family's own tokenizer.json.
struct PreTokenizer {
  std::string_view names;  // Between spaces.
  std::array<std::string_view, 2> splits;
  bool nfc = false;
  bool llama3 = false;  // Takes whole words, and starts with BOS.
};

constexpr std::array kPreTokenizers{
    PreTokenizer{.names = " gpt-2 ", .splits = {kGpt2Split}},
    PreTokenizer{.names = " smollm starcoder ", .splits = {R"(\p{N})", kGpt2Split}},
    PreTokenizer{
        .names = " llama-bpe llama3 llama-v3 ",
        .splits =
            {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
        .llama3 = true},
    PreTokenizer{
        .names = " qwen2 deepseek-r1-qwen ",
        .splits =
            {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
        .nfc = true},
    PreTokenizer{
        .names = " qwen35 ",
        .splits =
            {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
        .nfc = true},
};

[[noreturn]] void refuse_kind(const Gguf& file, std::string_view key, std::string_view supported) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: {} is \"{}\"; the supported values are {}", file.origin(), key,
                     file.string(key, ""), supported),
         "tokenize with another tool, and give --ids");
}

const PreTokenizer& pre_tokenizer_of(const Gguf& file) {
  std::vector<std::string_view> supported;
  for (const PreTokenizer& pre : kPreTokenizers) {
    if (pre.names.find(fmt::format(" {} ", file.string("tokenizer.ggml.pre", "none"))) !=
        std::string_view::npos)
      return pre;
    supported.push_back(pre.names.substr(1, pre.names.size() - 2));
  }
  refuse_kind(file, "tokenizer.ggml.pre", join(supported, " "));
}

void read_byte_level(const Gguf& file, std::span<const std::string_view> tokens,
                     TokenizerSpec& spec) {
  const PreTokenizer& pre = pre_tokenizer_of(file);
  for (const std::string_view split : pre.splits) {
    if (!split.empty()) spec.splits.emplace_back(split);
  }
  spec.nfc = pre.nfc;
  spec.whole_words = pre.llama3;
  std::unordered_map<std::string_view, Token> ids;
  for (Token id = 0; id < tokens.size(); ++id) ids.emplace(tokens[id], id);
  for (const std::string_view merge : file.strings("tokenizer.ggml.merges"))
    add_merge(spec, ids, merge, file.origin());
}

void read_scored(const Gguf& file, TokenizerSpec& spec) {
  spec.alphabet = Alphabet::kCharacters;
  spec.space_prefix = file.number("tokenizer.ggml.add_space_prefix", 1) != 0
                          ? SpacePrefix::kEveryRun
                          : SpacePrefix::kNone;
  spec.prefix_even_after_space = true;
  for (const double score : file.numbers("tokenizer.ggml.scores")) {
    if (!(std::abs(score) <= std::numeric_limits<float>::max()))
      file.reject("tokenizer.ggml.scores", "finite");
    spec.scores.push_back(static_cast<float>(score));
  }
}

}  // namespace

std::optional<std::string_view> gguf_pre_tokenizer(const TokenizerSpec& spec) {
  for (const PreTokenizer& pre : kPreTokenizers) {
    const auto splits = std::span(pre.splits).first(pre.splits[1].empty() ? 1 : 2);
    if (std::ranges::equal(splits, spec.splits) && pre.nfc == spec.nfc &&
        pre.llama3 == spec.whole_words && spec.space_prefix == SpacePrefix::kNone)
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
  const std::vector<double> types = file.has("tokenizer.ggml.token_type")
                                        ? file.numbers("tokenizer.ggml.token_type")
                                        : std::vector<double>(tokens.size());
  if (types.size() != tokens.size())
    file.reject("tokenizer.ggml.token_type",
                fmt::format("{} long, like the tokens", tokens.size()));

  TokenizerSpec spec;
  scored ? read_scored(file, spec) : read_byte_level(file, tokens, spec);
  for (Token id = 0; id < tokens.size(); ++id) {
    const bool added = types[id] == kUnknown || types[id] == kControl || types[id] == kUserDefined;
    spec.pieces.push_back(scored || added ? std::string(tokens[id]) : from_printable(tokens[id]));
    if (added) spec.added.push_back({id, types[id] != kUserDefined});
    if (scored && types[id] == kUnknown) spec.unknown = id;
  }
  const auto token = [&](std::string_view key, std::size_t usual) {
    const std::size_t id = file.size(key, scored ? std::optional(usual) : std::nullopt);
    if (id >= tokens.size()) file.reject(key, fmt::format("under {}", tokens.size()));
    return static_cast<Token>(id);
  };
  if (file.number("tokenizer.ggml.add_bos_token", scored || spec.whole_words ? 1 : 0) != 0)
    spec.before = {token("tokenizer.ggml.bos_token_id", 1)};
  if (file.number("tokenizer.ggml.add_eos_token", 0) != 0)
    spec.after = {token("tokenizer.ggml.eos_token_id", 2)};
  return spec;
}

}  // namespace plangate
