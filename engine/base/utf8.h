// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace plangate {

// The length of the longest prefix that is valid UTF-8.
[[nodiscard]] std::size_t valid_utf8_prefix(std::string_view text);

[[nodiscard]] std::string encode_utf8(char32_t character);

// These replace each ill-formed sequence by U+FFFD, as Python and Rust do.
[[nodiscard]] std::u32string decode_utf8(std::string_view text);
[[nodiscard]] std::string repair_utf8(std::string_view text);

// The same, and also replaces control characters other than tab and line feed, and the two
// characters that XML forbids.
[[nodiscard]] std::string printable(std::string_view text);

// The length of the character that starts with this byte. Requires valid text.
[[nodiscard]] std::size_t utf8_length(char lead);

// Turns pieces of bytes into pieces of valid UTF-8, holding back a character until it is whole.
// Joined, the pieces equal repair_utf8 of the whole.
class Utf8Stream {
 public:
  [[nodiscard]] std::string push(std::string_view bytes);
  [[nodiscard]] std::string finish();

 private:
  std::string pending_;
};

}  // namespace plangate
