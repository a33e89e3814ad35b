// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/base/files.h"
#include "engine/text/added_tokens.h"
#include "engine/text/spec.h"
#include "engine/text/splitter.h"

namespace plangate {

struct EncodeOptions {
  bool find_special = true;  // Read special tokens in the text as tokens.
  bool add_special = true;   // Put BOS and the like around it.
  // Empty, or a byte for each of the text's. No special token is made of a byte that is not 0 here.
  std::string_view typed;
  std::span<const Token> guarded;  // Nor is any of these added tokens.
};

class Tokenizer {
 public:
  // Refuses a spec that contradicts itself.
  explicit Tokenizer(TokenizerSpec spec);
  Tokenizer(Tokenizer&&) = default;
  Tokenizer& operator=(Tokenizer&&) = default;

  // Refuses text that is not UTF-8.
  [[nodiscard]] std::vector<Token> encode(std::string_view text,
                                          const EncodeOptions& options = {}) const;
  // The token's bytes, which may be part of a character. Empty for a special or unknown id.
  [[nodiscard]] std::string decode(Token token) const;
  // The same, but a special token gives its text too.
  [[nodiscard]] std::string spelling(Token token) const;
  [[nodiscard]] bool is_added(Token token) const { return added_by_id_.contains(token); }
  // The special token that is spelt so, if there is one.
  [[nodiscard]] std::optional<Token> special_token(std::string_view text) const;
  // What encode puts first, if anything.
  [[nodiscard]] std::optional<Token> bos() const {
    return spec_.before.empty() ? std::nullopt : std::optional(spec_.before.front());
  }

 private:
  static constexpr Token kNone = ~Token{0};

  struct Merge {
    double rank;  // Lower applies first.
    Token result;
  };

  // A word is a linked list of these, which merging shortens.
  struct Symbol {
    Token id;
    std::size_t begin;
    std::size_t length;  // In bytes, and 0 once the symbol before it has taken it in.
    std::size_t previous = 0;
    std::size_t next = 0;
  };

  [[nodiscard]] std::string normalized(std::string_view text) const;
  // The normalised text of a part of `whole`, and the marks of its typed bytes if they can matter.
  [[nodiscard]] std::pair<std::string, std::string> normalized(std::string_view text,
                                                               std::string_view whole,
                                                               const EncodeOptions& options) const;
  [[nodiscard]] bool is_special(Token token) const;
  void spell_out_special(std::vector<Token>& ids, std::size_t from,
                         std::span<const Token> guarded) const;
  [[nodiscard]] std::vector<Symbol> symbols_of(std::string_view word) const;
  // Empty unless each byte has one.
  [[nodiscard]] std::vector<Token> byte_tokens_of(std::string_view bytes) const;
  [[nodiscard]] bool is_scored() const { return spec_.merges.empty() && !spec_.scores.empty(); }
  void encode_run(std::string_view run, bool first, std::vector<Token>& ids) const;
  void encode_word(std::string_view word, std::vector<Token>& ids) const;
  [[nodiscard]] Token id_of(std::string_view piece) const;
  [[nodiscard]] std::optional<Merge> merge_of(const Symbol& left, const Symbol& right,
                                              std::string_view word) const;

  TokenizerSpec spec_;
  std::unordered_map<std::string_view, Token> ids_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::vector<Splitter> splitters_;
  AddedTokenFinder in_raw_text_;
  AddedTokenFinder in_normalized_text_;
  std::unordered_map<Token, const AddedToken*> added_by_id_;
  std::array<Token, 256> byte_tokens_{};  // <0x0A> and the like.
};

// Nothing if the pack has none.
[[nodiscard]] std::optional<Tokenizer> load_tokenizer(const Path& pack_folder);
// Refuses a model that has none.
[[nodiscard]] const Tokenizer& require_tokenizer(const std::optional<Tokenizer>& tokenizer,
                                                 std::string_view model);

}  // namespace plangate
