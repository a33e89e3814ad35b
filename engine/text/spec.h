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

// Which runs of text between added tokens get a space in front.
enum class SpacePrefix { kNone, kFirstRun, kEveryRun };
constexpr auto enum_names(SpacePrefix /*unused*/) {
  return names("none", "first_run", "every_run");
}

inline constexpr std::string_view kSpaceMark = "\xe2\x96\x81";

// A token that is found in text as it stands, before any other step.
struct AddedToken {
  Token id = 0;
  bool special = false;  // It is left out of decoded text, and finding it can be turned off.
  bool strip_left = false;
  bool strip_right = false;
};

struct TokenizerSpec {
  Alphabet alphabet = Alphabet::kBytes;
  std::vector<std::string> pieces;           // Raw bytes, by id.
  std::vector<std::array<Token, 2>> merges;  // The earliest applies first.
  std::vector<float> scores;  // By id, in place of merges: the highest applies first.
  std::vector<AddedToken> added;
  std::vector<std::string> splits;  // Patterns that cut text into words, one after another.
  bool nfc = false;
  bool whole_words = false;  // A word that is a piece skips merging.
  SpacePrefix space_prefix = SpacePrefix::kNone;
  bool prefix_even_after_space = false;
  std::optional<Token> unknown;
  std::vector<Token> before;  // Such as a BOS token.
  std::vector<Token> after;
};

[[nodiscard]] Json to_json(const TokenizerSpec& spec);
[[nodiscard]] TokenizerSpec tokenizer_spec_from(const Json& json, std::string_view origin);

// Byte-level BPE files write each byte as a printable character.
[[nodiscard]] std::string to_printable(std::string_view bytes);
// Text that is not in that alphabet is left as it is.
[[nodiscard]] std::string from_printable(std::string_view text);

}  // namespace plangate
