// SPDX-License-Identifier: Apache-2.0
#include "engine/text/unicode.h"

#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <new>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include "engine/base/numbers.h"
#include "engine/base/refusal.h"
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

// PCRE2's \s also takes U+180E, which has not been white space since Unicode 6.3.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string out;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view next = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    out += next == "\\s" ? "\\p{White_Space}" : next == "\\S" ? "\\P{White_Space}" : next;
    i += next.size() - 1;
  }
  return out;
}

[[noreturn]] void refuse_pattern(std::string_view what, int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  refuse(Reason::kTokenizerInvalid,
         fmt::format("{}: {}", what, reinterpret_cast<const char*>(message.data())),
         "tokenize with another tool, and give --ids");
}

}  // namespace

std::string to_nfc(std::string_view text) {
  utf8proc_uint8_t* composed = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(bytes_of(text).data(), static_cast<utf8proc_ssize_t>(text.size()), &composed,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(composed, free);
  if (size < 0) throw std::bad_alloc();
  return std::string(text_of({composed, static_cast<std::size_t>(size)}));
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

Splitter::Splitter(std::string_view pattern) {
  const std::string source = with_unicode_spaces(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      bytes_of(source).data(), source.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr)
    refuse_pattern(fmt::format("the tokenizer's pattern {} does not compile", pattern), error);
  code_ = {code, pcre2_code_free};
}

void Splitter::split(std::string_view text, std::vector<std::string_view>& words) const {
  const auto* code = static_cast<const pcre2_code*>(code_.get());
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create_from_pattern(code, nullptr), pcre2_match_data_free);
  std::size_t done = 0;
  while (done < text.size()) {
    const int found = pcre2_match(code, bytes_of(text).data(), text.size(), done,
                                  PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (found == PCRE2_ERROR_NOMATCH) break;
    if (found < 0) refuse_pattern("the tokenizer's pattern failed on this text", found);
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
    if (range[0] > done) words.push_back(text.substr(done, range[0] - done));
    words.push_back(text.substr(range[0], range[1] - range[0]));
    done = range[1];
  }
  if (done < text.size()) words.push_back(text.substr(done));
}

}  // namespace plangate
