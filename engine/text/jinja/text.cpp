// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/text.h"

#include <utf8proc.h>

#include <array>
#include <utility>

#include "engine/base/utf8.h"
#include "engine/text/jinja/limits.h"

namespace plangate::jinja {
namespace {

utf8proc_int32_t code_of(char32_t character) {
  return static_cast<utf8proc_int32_t>(plain(character));
}

bool is_cased(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(code_of(character));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool is_line_break(char32_t character) {
  const char32_t c = plain(character);
  return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

}  // namespace

Text from_utf8(std::string_view bytes, char32_t mark) {
  const std::u32string characters = decode_utf8(bytes);
  Text text(characters.begin(), characters.end());
  for (char32_t& character : text) character |= mark;
  return text;
}

std::string to_utf8(TextView text) {
  spend_on_text(text.size());
  std::string bytes;
  for (const char32_t character : text) bytes += encode_utf8(plain(character));
  return bytes;
}

void append(Text& text, TextView more) {
  check_length(text.size() + more.size());
  spend_on_text(more.size());
  text += more;
}

std::size_t find_in(TextView text, TextView wanted, std::size_t from) {
  std::size_t compared = 0;
  for (; from + wanted.size() <= text.size(); ++from) {
    const auto* differs =
        std::mismatch(wanted.begin(), wanted.end(), text.begin() + from, MarkedTraits::eq).first;
    if (differs == wanted.end()) break;
    compared += differs - wanted.begin() + 1;
    if (compared > 4096) spend_on_text(std::exchange(compared, 0));
  }
  spend_on_text(compared);
  return from + wanted.size() <= text.size() ? from : Text::npos;
}

bool is_space(char32_t character) {
  const char32_t c = plain(character);
  return c == '\t' || c == 0x1f || is_line_break(c) ||
         utf8proc_category(code_of(c)) == UTF8PROC_CATEGORY_ZS;
}

bool is_printable(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(code_of(character));
  return plain(character) == ' ' ||
         (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

TextView stripped(TextView text, const Text* these, bool left, bool right) {
  const auto goes = [&](char32_t character) {
    spend();
    return these == nullptr ? is_space(character) : find_in(*these, {&character, 1}) != Text::npos;
  };
  while (left && !text.empty() && goes(text.front())) text.remove_prefix(1);
  while (right && !text.empty() && goes(text.back())) text.remove_suffix(1);
  return text;
}

// A small letter with no capital of its own, such as ß, takes the capitals of its folded form.
Text upper(TextView text) {
  spend(text.size() / 4);
  Text result;
  for (const char32_t character : text) {
    std::array<utf8proc_int32_t, 4> folded{code_of(character)};
    utf8proc_ssize_t count = 1;
    if (utf8proc_category(folded[0]) != UTF8PROC_CATEGORY_LU)
      count = utf8proc_decompose_char(folded[0], folded.data(), folded.size(), UTF8PROC_CASEFOLD,
                                      nullptr);
    if (count == 1) folded[0] = code_of(character);
    for (utf8proc_ssize_t i = 0; i < count; ++i)
      result.push_back(static_cast<char32_t>(utf8proc_toupper(folded[i])) | (character & kTyped));
  }
  return result;
}

Text lower(TextView text) {
  spend(text.size() / 4);
  Text result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char32_t mark = text[i] & kTyped;
    const bool final_sigma = plain(text[i]) == U'Σ' && i > 0 && is_cased(text[i - 1]) &&
                             (i + 1 == text.size() || !is_cased(text[i + 1]));
    result +=
        mark | (final_sigma ? U'ς' : static_cast<char32_t>(utf8proc_tolower(code_of(text[i]))));
    if (plain(text[i]) == U'İ') result += mark | U'\u0307';
  }
  return result;
}

Text capitalized(TextView text) {
  if (text.empty()) return {};
  const Text first = upper(text.substr(0, 1));
  return first.substr(0, 1) + lower(first.substr(1)) + lower(text.substr(1));
}

Text titled(TextView text, bool as_filter) {
  const auto parts_words = [&](char32_t c) {
    return as_filter ? is_space(c) || TextView(U"-({[<").find(c) != Text::npos : !is_cased(c);
  };
  spend(text.size());
  Text result;
  while (!text.empty()) {
    const std::size_t length = std::max<std::size_t>(
        1, std::find_if(text.begin(), text.end(), parts_words) - text.begin());
    result += capitalized(text.substr(0, length));
    text.remove_prefix(length);
  }
  return result;
}

Text html_escaped(TextView text) {
  constexpr std::array<std::string_view, 5> kEntities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  spend(text.size() / 4);
  Text result;
  for (const char32_t character : text) {
    const std::size_t which = TextView(U"&<>'\"").find(character);
    if (which == Text::npos) {
      result += character;
    } else {
      append(result, from_utf8(kEntities[which], character & kTyped));
    }
  }
  return result;
}

Text replaced(TextView text, TextView from, TextView to, std::ptrdiff_t most) {
  Text result;
  std::size_t done = 0;
  for (std::size_t at = 0; most-- != 0 && (at = find_in(text, from, at)) != Text::npos;) {
    spend();
    append(result, text.substr(done, at - done));
    append(result, to);
    done = at + from.size();
    at = done + (from.empty() ? 1 : 0);
  }
  append(result, text.substr(done));
  return result;
}

std::vector<Text> split(TextView text, const Text* separator, std::ptrdiff_t most) {
  if (separator != nullptr && separator->empty()) fail("split was given an empty separator");
  spend_on_text(text.size());
  for (std::vector<Text> parts;; --most) {
    spend(8);
    if (separator == nullptr) {
      text = stripped(text, nullptr, true, false);
      if (text.empty()) return parts;
    }
    const std::size_t end = most == 0 ? Text::npos
                            : separator != nullptr
                                ? find_in(text, *separator)
                                : std::find_if(text.begin(), text.end(), is_space) - text.begin();
    parts.emplace_back(text.substr(0, end));
    if (end == Text::npos) return parts;
    text.remove_prefix(end + (separator == nullptr ? 0 : separator->size()));
  }
}

std::vector<Text> split_lines(TextView text) {
  std::vector<Text> lines;
  while (!text.empty()) {
    const std::size_t end = std::find_if(text.begin(), text.end(), is_line_break) - text.begin();
    spend(8 + end / 8);
    lines.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(text.size(), end + (text.substr(end, 2) == U"\r\n" ? 2 : 1)));
  }
  return lines;
}

}  // namespace plangate::jinja
