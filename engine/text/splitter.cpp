// SPDX-License-Identifier: Apache-2.0
#include "engine/text/splitter.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <string>

#define ONIG_ESCAPE_UCHAR_COLLISION
#define ONIG_ESCAPE_REGEX_T_COLLISION
#include <oniguruma.h>

#include "engine/base/numbers.h"
#include "engine/base/refusal.h"
#include "engine/base/utf8.h"

namespace plangate {
namespace {

// Debian's Oniguruma knows Unicode 14. These are the ranges whose general category differs in
// Unicode 16, each with the nearest older character of its category and its length in UTF-8.
struct StandIn {
  char32_t first;
  char32_t last;
  char32_t older;
};
// clang-format off
constexpr auto kStandIns = std::to_array<StandIn>({
    {0x897, 0x897, 0x898}, {0xCF3, 0xCF3, 0xD02}, {0xECE, 0xECE, 0xECD},
    {0x1B4E, 0x1B4F, 0x1B5A}, {0x1B7F, 0x1B7F, 0x1B7E}, {0x1C89, 0x1C89, 0x1C90},
    {0x1C8A, 0x1C8A, 0x1C88}, {0x2427, 0x2429, 0x2426}, {0x2FFC, 0x2FFF, 0x2FFB},
    {0x31E4, 0x31E5, 0x31E3}, {0x31EF, 0x31EF, 0x31E3}, {0xA7CB, 0xA7CC, 0xA7C9},
    {0xA7CD, 0xA7CD, 0xA7CA}, {0xA7DA, 0xA7DA, 0xA7D8}, {0xA7DB, 0xA7DB, 0xA7D9},
    {0xA7DC, 0xA7DC, 0xA7D8}, {0x105C0, 0x105F3, 0x10600}, {0x10D40, 0x10D49, 0x10D39},
    {0x10D4A, 0x10D4D, 0x10D23}, {0x10D4E, 0x10D4E, 0x107BA}, {0x10D4F, 0x10D4F, 0x10D23},
    {0x10D50, 0x10D65, 0x10CB2}, {0x10D69, 0x10D6D, 0x10D27}, {0x10D6E, 0x10D6E, 0x10EAD},
    {0x10D6F, 0x10D6F, 0x107BA}, {0x10D70, 0x10D85, 0x10CF2}, {0x10D8E, 0x10D8F, 0x1D6C1},
    {0x10EC2, 0x10EC4, 0x10EB1}, {0x10EFC, 0x10EFF, 0x10F46}, {0x1123F, 0x11240, 0x1122B},
    {0x11241, 0x11241, 0x1123E}, {0x11380, 0x11389, 0x11361}, {0x1138B, 0x1138B, 0x11361},
    {0x1138E, 0x1138E, 0x11361}, {0x11390, 0x113B5, 0x11361}, {0x113B7, 0x113B7, 0x11400},
    {0x113B8, 0x113BA, 0x11363}, {0x113BB, 0x113C0, 0x11374}, {0x113C2, 0x113C2, 0x11363},
    {0x113C5, 0x113C5, 0x11363}, {0x113C7, 0x113CA, 0x11363}, {0x113CC, 0x113CD, 0x11435},
    {0x113CE, 0x113CE, 0x11374}, {0x113CF, 0x113CF, 0x11435}, {0x113D0, 0x113D0, 0x11374},
    {0x113D1, 0x113D1, 0x11400}, {0x113D2, 0x113D2, 0x11374}, {0x113D3, 0x113D3, 0x11400},
    {0x113D4, 0x113D5, 0x1144B}, {0x113D7, 0x113D8, 0x1144B}, {0x113E1, 0x113E2, 0x11438},
    {0x116D0, 0x116E3, 0x116C9}, {0x1171E, 0x1171E, 0x11720}, {0x11B00, 0x11B09, 0x11AA2},
    {0x11BC0, 0x11BE0, 0x11C00}, {0x11BE1, 0x11BE1, 0x11C41}, {0x11BF0, 0x11BF9, 0x11C50},
    {0x11F00, 0x11F01, 0x11EF4}, {0x11F02, 0x11F02, 0x11EF2}, {0x11F03, 0x11F03, 0x11EF6},
    {0x11F04, 0x11F10, 0x11EF2}, {0x11F12, 0x11F33, 0x11EF2}, {0x11F34, 0x11F35, 0x11EF6},
    {0x11F36, 0x11F3A, 0x11EF4}, {0x11F3E, 0x11F3F, 0x11EF6}, {0x11F40, 0x11F40, 0x11EF4},
    {0x11F41, 0x11F41, 0x11EF6}, {0x11F42, 0x11F42, 0x11EF4}, {0x11F43, 0x11F4F, 0x11EF8},
    {0x11F50, 0x11F59, 0x11DA9}, {0x11F5A, 0x11F5A, 0x11EF4}, {0x1342F, 0x1342F, 0x1342E},
    {0x13439, 0x1343F, 0x13438}, {0x13440, 0x13440, 0x11EF4}, {0x13441, 0x13446, 0x1342E},
    {0x13447, 0x13455, 0x11EF4}, {0x13460, 0x143FA, 0x14400}, {0x16100, 0x1611D, 0x16800},
    {0x1611E, 0x16129, 0x16AF0}, {0x1612A, 0x1612C, 0x16F51}, {0x1612D, 0x1612F, 0x16AF0},
    {0x16130, 0x16139, 0x16A60}, {0x16D40, 0x16D42, 0x16B43}, {0x16D43, 0x16D6A, 0x16F00},
    {0x16D6B, 0x16D6C, 0x16F93}, {0x16D6D, 0x16D6F, 0x16E97}, {0x16D70, 0x16D79, 0x16B59},
    {0x18CFF, 0x18CFF, 0x18D00}, {0x1B132, 0x1B132, 0x1B122}, {0x1B155, 0x1B155, 0x1B152},
    {0x1CC00, 0x1CCEF, 0x1CF50}, {0x1CCF0, 0x1CCF9, 0x1D7CE}, {0x1CD00, 0x1CEB3, 0x1CF50},
    {0x1D2C0, 0x1D2D3, 0x1D2E0}, {0x1DF25, 0x1DF2A, 0x1DF1E}, {0x1E030, 0x1E06D, 0x1E137},
    {0x1E08F, 0x1E08F, 0x1E02A}, {0x1E4D0, 0x1E4EA, 0x1E2EB}, {0x1E4EB, 0x1E4EB, 0x1E13D},
    {0x1E4EC, 0x1E4EF, 0x1E2EF}, {0x1E4F0, 0x1E4F9, 0x1E2F9}, {0x1E5D0, 0x1E5ED, 0x1E7E0},
    {0x1E5EE, 0x1E5EF, 0x1E8D0}, {0x1E5F0, 0x1E5F0, 0x1E7E0}, {0x1E5F1, 0x1E5FA, 0x1E2F9},
    {0x1E5FF, 0x1E5FF, 0x1E95E}, {0x1F6DC, 0x1F6DC, 0x1F6DD}, {0x1F774, 0x1F776, 0x1F773},
    {0x1F77B, 0x1F77F, 0x1F780}, {0x1F7D9, 0x1F7D9, 0x1F7D8}, {0x1F8B2, 0x1F8BB, 0x1F8B1},
    {0x1F8C0, 0x1F8C1, 0x1F8B1}, {0x1FA75, 0x1FA77, 0x1FA74}, {0x1FA87, 0x1FA89, 0x1FA86},
    {0x1FA8F, 0x1FA8F, 0x1FA90}, {0x1FAAD, 0x1FAAF, 0x1FAAC}, {0x1FABB, 0x1FABF, 0x1FABA},
    {0x1FAC6, 0x1FAC6, 0x1FAC5}, {0x1FACE, 0x1FACF, 0x1FAD0}, {0x1FADA, 0x1FADC, 0x1FAD9},
    {0x1FADF, 0x1FADF, 0x1FAE0}, {0x1FAE8, 0x1FAE9, 0x1FAE7}, {0x1FAF7, 0x1FAF8, 0x1FAF6},
    {0x1FBCB, 0x1FBEF, 0x1FBCA}, {0x2B739, 0x2B739, 0x2B738}, {0x2EBF0, 0x2EE5D, 0x2EBE0},
    {0x31350, 0x323AF, 0x3134A}});
// clang-format on

std::string with_stand_ins(std::string_view text) {
  std::string subject(text);
  std::size_t at = 0;
  for (const char32_t character : decode_utf8(text)) {
    const std::size_t length = utf8_length(text[at]);
    const auto* range = std::ranges::lower_bound(kStandIns, character, {}, &StandIn::last);
    if (range != kStandIns.end() && range->first <= character)
      subject.replace(at, length, encode_utf8(range->older));
    at += length;
  }
  return subject;
}

[[noreturn]] void refuse_pattern(std::string_view what, int error, OnigErrorInfo info = {}) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  const auto length =
      static_cast<std::size_t>(onig_error_code_to_str(message.data(), error, &info));
  refuse(Reason::kTokenizerInvalid, fmt::format("{}: {}", what, text_of({message.data(), length})),
         "tokenize with another tool, and give --ids");
}

}  // namespace

Splitter::Splitter(const Split& split) : matches_(split.matches), invert_(split.invert) {
  // Oniguruma fills global tables as it compiles.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  OnigEncoding utf8 = ONIG_ENCODING_UTF8;
  onig_initialize(&utf8, 1);
  const OnigUChar* pattern = bytes_of(split.pattern).data();
  OnigRegex regex = nullptr;
  OnigErrorInfo info{};
  const int error = onig_new(&regex, pattern, pattern + split.pattern.size(), ONIG_OPTION_NONE,
                             utf8, ONIG_SYNTAX_ONIGURUMA, &info);
  if (error != ONIG_NORMAL)
    refuse_pattern(fmt::format("the tokenizer's pattern {} does not compile", split.pattern), error,
                   info);
  regex_ = {regex, onig_free};
}

std::vector<Splitter::Stretch> Splitter::stretches_of(std::string_view text) const {
  const std::string subject = with_stand_ins(text);
  const OnigUChar* first = bytes_of(subject).data();
  const OnigUChar* last = first + subject.size();
  const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(
      onig_region_new(), [](OnigRegion* owned) { onig_region_free(owned, 1); });
  std::vector<Stretch> stretches;
  std::size_t done = 0;
  for (std::size_t from = 0; from < text.size();) {
    const int found = onig_search(static_cast<OnigRegex>(regex_.get()), first, last, first + from,
                                  last, region.get(), ONIG_OPTION_NONE);
    if (found == ONIG_MISMATCH) break;
    if (found < 0) refuse_pattern("the tokenizer's pattern failed on this text", found);
    const std::size_t begin = std::max<std::size_t>(region->beg[0], done);
    const std::size_t end = std::max<std::size_t>(region->end[0], begin);
    if (end == done && !stretches.empty()) {  // An empty match does not count right after a match.
      from += utf8_length(text[from]);
      continue;
    }
    if (begin > done) stretches.push_back({done, begin, false});
    stretches.push_back({begin, end, true});
    from = done = end;
  }
  if (done < text.size()) stretches.push_back({done, text.size(), false});
  return stretches;
}

bool Splitter::is_found_in(std::string_view text) const {
  return std::ranges::any_of(stretches_of(text), &Stretch::matched);
}

void Splitter::split(std::string_view text, std::vector<std::string_view>& words) const {
  std::size_t begin = 0;
  const auto end_word = [&](std::size_t end) {
    if (end > begin) words.push_back(text.substr(begin, end - begin));
    begin = end;
  };
  bool after_match = false;
  for (const Stretch& stretch : stretches_of(text)) {
    const bool match = stretch.matched != invert_;
    const bool joins = (matches_ == Matches::kMergedWithPrevious && match && !after_match) ||
                       (matches_ == Matches::kMergedWithNext && !match && after_match) ||
                       (matches_ == Matches::kContiguous && match == after_match);
    if (!joins) end_word(stretch.begin);
    if (matches_ == Matches::kRemoved && match) begin = stretch.end;
    after_match = match;
  }
  end_word(text.size());
}

}  // namespace plangate
