// SPDX-License-Identifier: Apache-2.0
// The neutral description of a tokenizer, in which every source format ends.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"
#include "engine/base/numbers.h"

namespace plangate {

// What a word is first cut into: byte-level BPE, or SentencePiece with U+2581 for a space.
enum class Alphabet { kBytes, kCharacters };
constexpr auto enum_names(Alphabet /*unused*/) { return names("bytes", "characters"); }

// What gets a space in front: runs of text between added tokens, or the words that they split into.
enum class SpacePrefix { kNone, kFirstRun, kEveryRun, kEveryWord };
constexpr auto enum_names(SpacePrefix /*unused*/) {
  return names("none", "first_run", "every_run", "every_word");
}

inline constexpr std::string_view kSpaceMark = "\xe2\x96\x81";

// When an alphabet of characters turns spaces into U+2581.
enum class SpaceMarking { kBeforeSplitting, kInNormalizing, kNever };
constexpr auto enum_names(SpaceMarking /*unused*/) {
  return names("before_splitting", "in_normalizing", "never");
}

// A token that is found in text before it is split into words.
struct AddedToken {
  Token id = 0;
  bool special = false;  // It is left out of decoded text, and finding it can be turned off.
  bool strip_left = false;
  bool strip_right = false;
  bool single_word = false;  // It is not found next to a letter, a digit or an underscore.
  bool normalized = false;   // It is found after the others, in normalised form and text.
  // Whether merging can also make it. If this is not said, it can unless it is special.
  std::optional<bool> mergeable;
  std::string text;  // What is looked for, if that is not its piece.
};

// Which of two added tokens that overlap in a text is found.
enum class Overlaps {
  kLeftmost,        // The first to start, and then the longest, of those that are looked for.
  kLeftmostOfAll,   // As in `tokenizers`: one that is passed over still hides those within it.
  kLongestAnywhere  // As in llama.cpp, which also strips only ASCII spaces.
};
constexpr auto enum_names(Overlaps /*unused*/) {
  return names("leftmost", "leftmost_of_all", "longest_anywhere");
}

// What becomes of a pattern's matches. These are the behaviours of the `tokenizers` library.
enum class Matches { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };
constexpr auto enum_names(Matches /*unused*/) {
  return names("Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous");
}

struct Split {
  std::string pattern;  // In Oniguruma's dialect.
  Matches matches = Matches::kIsolated;
  bool invert = false;  // The stretches between matches count as the matches.

  bool operator==(const Split&) const = default;
};

// What `tokenizers` does, before merging, with a character that has no token.
struct Strays {
  bool as_bytes = false;  // It becomes <0x0A> and the like, in preference to the unknown token.
  bool fused = false;     // Neighbours share one unknown token.
};

struct TokenizerSpec {
  Alphabet alphabet = Alphabet::kBytes;
  std::vector<std::string> pieces;           // Raw bytes, by id.
  std::vector<std::array<Token, 2>> merges;  // The earliest applies first.
  std::vector<float> scores;  // By id. Where there are no merges, the highest applies first.
  std::vector<AddedToken> added;
  std::vector<Split> splits;  // These cut text into words, one after another.
  bool nfc = false;
  bool whole_words = false;  // A word that is a piece skips merging.
  SpacePrefix space_prefix = SpacePrefix::kNone;
  bool prefix_even_after_space = false;  // The prefix is then a part of normalising.
  std::optional<Token> unknown;
  std::vector<Token> before;  // Such as a BOS token.
  std::vector<Token> after;
  SpaceMarking space_marking = SpaceMarking::kBeforeSplitting;
  Overlaps overlaps = Overlaps::kLeftmost;
  // Without it, what merging leaves with no token becomes byte tokens, or else the unknown one.
  std::optional<Strays> strays;
  bool find_special = true;  // Otherwise a special token in text is always plain text.

  [[nodiscard]] const std::string& text_of(const AddedToken& token) const {
    return token.text.empty() ? pieces[token.id] : token.text;
  }
};

// The piece that stands for a byte in a vocabulary of characters, such as <0x0A>.
[[nodiscard]] std::string byte_piece(unsigned char byte);

// Gives version 1 of the format if that tokenizes every text alike, and otherwise version 2.
[[nodiscard]] Json to_json(const TokenizerSpec& spec);
[[nodiscard]] TokenizerSpec tokenizer_spec_from(const Json& json, std::string_view origin);

// Byte-level BPE files write each byte as a printable character.
[[nodiscard]] std::string to_printable(std::string_view bytes);
// Text that is not in that alphabet is left as it is.
[[nodiscard]] std::string from_printable(std::string_view text);

}  // namespace plangate
