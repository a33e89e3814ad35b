// SPDX-License-Identifier: Apache-2.0
// What the readers of tokenizers share.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/text/spec.h"

namespace plangate {

inline constexpr std::string_view kGpt2Split =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen2Split =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen35Split =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// An added token as a file gives it, before it has an id.
struct WrittenToken {
  std::string content;
  bool special = false;
  bool lstrip = false;
  bool rstrip = false;
  bool single_word = false;
  std::optional<bool> normalized;  // If this is not said, it is unless it is special.

  bool operator==(const WrittenToken&) const = default;
};

// From its text alone, which makes it special, or from an object of its properties.
[[nodiscard]] WrittenToken written_token(const Field& field);

// Fills a spec's pieces, merges and added tokens from texts as files write them. The spec must
// outlive it, and must already have its alphabet.
class Vocabulary {
 public:
  Vocabulary(TokenizerSpec& spec, std::string origin);

  void add_piece(std::string_view text, std::size_t id);
  // From an object that gives each piece's id.
  void add_pieces(const Field& ids);
  // These refuse a piece that is not in the vocabulary. `both` is "left right".
  void add_merge(std::string_view left, std::string_view right);
  void add_merge(std::string_view both);
  // Every way to join two pieces into a third, in the order that transformers makes them up.
  void add_every_merge();
  // As `tokenizers` does, it gives a new text the next free id, and gives a known one the new
  // properties. It warns if that is not the id that the file states.
  void add_token(const WrittenToken& token, std::optional<std::size_t> stated = std::nullopt);

  // Among the pieces, and then among the added tokens.
  [[nodiscard]] std::optional<Token> id_of(const std::string& text) const;
  [[nodiscard]] bool is_added(const std::string& text) const { return added_.contains(text); }

 private:
  TokenizerSpec& spec_;
  std::string origin_;
  std::unordered_map<std::string, Token> pieces_;
  std::unordered_map<std::string, std::size_t> added_;  // Places in spec_.added.
  std::size_t new_ids_ = 0;
  bool warned_ = false;
};

// The parts of the `tokenizers` library's tokenizer.json. Each refuses a step that is not
// reproduced exactly. The first sets the alphabet, normalising, splitting and the prefix.
void read_text_steps(const Field& root, TokenizerSpec& spec);
[[nodiscard]] bool has_byte_level_step(const Field& root);
void read_pieces_and_merges(const Field& model, Vocabulary& vocabulary);
void read_model_options(const Field& model, const Vocabulary& vocabulary, TokenizerSpec& spec);
void read_post_processor(const Field& root, TokenizerSpec& spec);

// SentencePiece's tokenizer.model.
struct SentencePieceModel {
  TokenizerSpec spec;  // As the sentencepiece library tokenizes, unless it trims spaces.
  bool trims_spaces = false;
  bool byte_fallback = false;
  std::optional<Token> eos;
};
[[nodiscard]] SentencePieceModel read_sentencepiece(const Path& file);

}  // namespace plangate
