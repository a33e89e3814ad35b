// SPDX-License-Identifier: Apache-2.0
// These macros of ICU's need no linking, so the runtime-only build can use them.
#include "engine/base/utf8.h"

#include <unicode/utf8.h>

#include <array>
#include <utility>

namespace plangate {
namespace {

constexpr char32_t kReplacement = 0xfffd;

// Negative for an ill-formed sequence.
UChar32 decode_at(std::string_view text, std::size_t& at) {
  UChar32 character = 0;
  U8_NEXT(text, at, text.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions): ICU's
  return character;
}

}  // namespace

std::size_t valid_utf8_prefix(std::string_view text) {
  std::size_t valid = 0;
  for (std::size_t at = 0; at < text.size() && decode_at(text, at) >= 0;) valid = at;
  return valid;
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string characters;
  for (std::size_t at = 0; at < text.size();) {
    const UChar32 character = decode_at(text, at);
    characters += character < 0 ? kReplacement : character;
  }
  return characters;
}

std::string encode_utf8(char32_t character) {
  std::array<char, U8_MAX_LENGTH> bytes{};
  std::size_t length = 0;
  U8_APPEND_UNSAFE(bytes, length, character);
  return {bytes.data(), length};
}

std::size_t utf8_length(char lead) { return 1 + U8_COUNT_TRAIL_BYTES_UNSAFE(lead); }

std::string repair_utf8(std::string_view text) {
  std::string out(text.substr(0, valid_utf8_prefix(text)));
  for (const char32_t c : decode_utf8(text.substr(out.size()))) out += encode_utf8(c);
  return out;
}

std::string printable(std::string_view text) {
  std::string out;
  for (const char32_t c : decode_utf8(text)) {
    const bool control = (c < ' ' && c != '\t' && c != '\n') || (c >= 0x7f && c < 0xa0);
    out += encode_utf8(control || c == 0xfffe || c == 0xffff ? kReplacement : c);
  }
  return out;
}

std::string Utf8Stream::push(std::string_view bytes) {
  const std::string text = pending_.append(bytes);
  std::ptrdiff_t whole = std::ssize(text);
  U8_TRUNCATE_IF_INCOMPLETE(text, 0, whole);
  pending_.erase(0, whole);
  return repair_utf8(text.substr(0, whole));
}

std::string Utf8Stream::finish() { return repair_utf8(std::exchange(pending_, {})); }

}  // namespace plangate
