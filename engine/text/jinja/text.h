// SPDX-License-Identifier: Apache-2.0
// Python's strings, in which each character remembers whether it came from a message.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace plangate::jinja {

inline constexpr char32_t kTyped = 0x80000000;

constexpr char32_t plain(char32_t character) { return character & ~kTyped; }

// Comparing and searching do not see the mark.
struct MarkedTraits : std::char_traits<char32_t> {
  static constexpr bool eq(char32_t a, char32_t b) { return plain(a) == plain(b); }
  static constexpr bool lt(char32_t a, char32_t b) { return plain(a) < plain(b); }
  static constexpr int compare(const char32_t* a, const char32_t* b, std::size_t size) {
    const auto [left, right] = std::mismatch(a, a + size, b, eq);
    return left == a + size ? 0 : lt(*left, *right) ? -1 : 1;
  }
  static constexpr const char32_t* find(const char32_t* text, std::size_t size, char32_t wanted) {
    const char32_t* found =
        std::find_if(text, text + size, [&](char32_t c) { return eq(c, wanted); });
    return found == text + size ? nullptr : found;
  }
};

using Text = std::basic_string<char32_t, MarkedTraits>;
using TextView = std::basic_string_view<char32_t, MarkedTraits>;

[[nodiscard]] Text from_utf8(std::string_view bytes, char32_t mark = 0);
[[nodiscard]] std::string to_utf8(TextView text);
// These two keep to the limits.
void append(Text& text, TextView more);
[[nodiscard]] std::size_t find_in(TextView text, TextView wanted, std::size_t from = 0);

[[nodiscard]] bool is_space(char32_t character);
[[nodiscard]] bool is_printable(char32_t character);
// Strips spaces if `these` is null.
[[nodiscard]] TextView stripped(TextView text, const Text* these, bool left, bool right);
[[nodiscard]] Text upper(TextView text);
[[nodiscard]] Text lower(TextView text);
[[nodiscard]] Text capitalized(TextView text);
// As str.title, or as the filter, for which only spaces, hyphens and brackets start a word.
[[nodiscard]] Text titled(TextView text, bool as_filter);
[[nodiscard]] Text html_escaped(TextView text);
// `most` is a count, or negative for all.
[[nodiscard]] Text replaced(TextView text, TextView from, TextView to, std::ptrdiff_t most);
// At runs of spaces if `separator` is null.
[[nodiscard]] std::vector<Text> split(TextView text, const Text* separator, std::ptrdiff_t most);
[[nodiscard]] std::vector<Text> split_lines(TextView text);

}  // namespace plangate::jinja
