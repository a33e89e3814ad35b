// SPDX-License-Identifier: Apache-2.0
#include "engine/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"

namespace plangate {
namespace {

bool starts_with_space(std::string_view text) {
  utf8proc_int32_t character = 0;
  utf8proc_iterate(bytes_of(text).data(), static_cast<utf8proc_ssize_t>(text.size()), &character);
  const utf8proc_category_t category = utf8proc_category(character);
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// The ranges of characters that compose or reorder in Unicode 10 to 16, and so not in Unicode 9.
// clang-format off
constexpr auto kNewerThanNfc = std::to_array<std::array<char32_t, 2>>({
    {0x7FD, 0x7FD}, {0x897, 0x89F}, {0x8CA, 0x8D3}, {0x9FE, 0x9FE}, {0xC3C, 0xC3C},
    {0xD3B, 0xD3C}, {0xEBA, 0xEBA}, {0x1715, 0x1715}, {0x1ABF, 0x1ACE}, {0x1DF6, 0x1DFA},
    {0xA82C, 0xA82C}, {0x105C9, 0x105C9}, {0x105D2, 0x105D2}, {0x105DA, 0x105DA},
    {0x105E4, 0x105E4}, {0x10D24, 0x10D27}, {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC},
    {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070},
    {0x1133B, 0x1133B}, {0x11382, 0x11385}, {0x1138B, 0x1138B}, {0x1138E, 0x1138E},
    {0x11390, 0x11391}, {0x113B8, 0x113B8}, {0x113BB, 0x113BB}, {0x113C2, 0x113C2},
    {0x113C5, 0x113C5}, {0x113C7, 0x113C9}, {0x113CE, 0x113D0}, {0x1145E, 0x1145E},
    {0x11839, 0x1183A}, {0x11930, 0x11930}, {0x11935, 0x11935}, {0x11938, 0x11938},
    {0x1193D, 0x1193E}, {0x11943, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34},
    {0x11A47, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D42}, {0x11D44, 0x11D45},
    {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x1611E, 0x16129}, {0x1612F, 0x1612F},
    {0x16D63, 0x16D63}, {0x16D67, 0x16D6A}, {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E08F},
    {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
    {0x1E5EE, 0x1E5EF}});
// clang-format on

bool is_newer_than_nfc(char32_t character) {
  const auto* range = std::ranges::lower_bound(kNewerThanNfc, character, {},
                                               [](const auto& each) { return each[1]; });
  return range != kNewerThanNfc.end() && (*range)[0] <= character;
}

std::string composed_form(std::string_view text) {
  if (text.empty()) return "";
  utf8proc_uint8_t* composed = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(bytes_of(text).data(), static_cast<utf8proc_ssize_t>(text.size()), &composed,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(composed, free);
  if (size < 0) throw std::bad_alloc();
  return std::string(text_of({composed, static_cast<std::size_t>(size)}));
}

}  // namespace

std::string to_nfc(std::string_view text) {
  std::string result;
  std::size_t done = 0;
  std::size_t at = 0;
  for (const char32_t character : decode_utf8(text)) {
    const std::size_t length = utf8_length(text[at]);
    if (is_newer_than_nfc(character)) {
      result.append(composed_form(text.substr(done, at - done))).append(text.substr(at, length));
      done = at + length;
    }
    at += length;
  }
  return result.append(composed_form(text.substr(done)));
}

std::string_view strip_left(std::string_view text) {
  while (!text.empty() && starts_with_space(text)) text.remove_prefix(utf8_length(text.front()));
  return text;
}

std::string_view strip_right(std::string_view text) {
  std::size_t end = 0;
  for (std::size_t at = 0; at < text.size(); at += utf8_length(text[at])) {
    if (!starts_with_space(text.substr(at))) end = at + utf8_length(text[at]);
  }
  return text.substr(0, end);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (std::size_t found = text.find(from); found != std::string_view::npos;
       found = text.find(from)) {
    out.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return out.append(text);
}

}  // namespace plangate
