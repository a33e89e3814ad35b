// SPDX-License-Identifier: Apache-2.0
#include "engine/text/added_tokens.h"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "engine/base/utf8.h"
#include "engine/text/splitter.h"
#include "engine/text/unicode.h"

namespace plangate {
namespace {

bool touches_a_word(std::string_view before, std::string_view after) {
  // Rust's \w, which is not Oniguruma's.
  static const Splitter word({R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])"});
  std::size_t last = before.empty() ? 0 : before.size() - 1;
  while (last != 0 && (before[last] & 0xc0) == 0x80) --last;
  return word.is_found_in(before.substr(last)) ||
         (!after.empty() && word.is_found_in(after.substr(0, utf8_length(after.front()))));
}

}  // namespace

void AddedTokenFinder::add(const AddedToken& token, std::string text) {
  if (text.empty() || valid_utf8_prefix(text) != text.size()) return;
  std::vector<Entry>& entries = by_first_byte_[static_cast<unsigned char>(text.front())];
  const auto place = std::ranges::upper_bound(entries, text.size(), std::greater(),
                                              [](const Entry& entry) { return entry.text.size(); });
  entries.insert(place, {std::move(text), &token});
}

bool AddedTokenFinder::Search::wants(const Entry& entry, std::size_t at) const {
  const AddedToken& token = *entry.token;
  if (token.special && !find_special) return false;
  return typed.empty() || (!token.special && std::ranges::count(guarded, token.id) == 0) ||
         typed.substr(at, entry.text.size()).find_first_not_of('\0') == std::string_view::npos;
}

std::vector<AddedTokenFinder::Found> AddedTokenFinder::leftmost(const Search& search) const {
  const std::string_view text = search.text;
  const bool of_all = overlaps_ == Overlaps::kLeftmostOfAll;
  std::vector<Found> found;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::vector<Entry>& entries = by_first_byte_[static_cast<unsigned char>(text[at])];
    const auto entry = std::ranges::find_if(entries, [&](const Entry& each) {
      return text.substr(at).starts_with(each.text) && (of_all || search.wants(each, at));
    });
    if (entry == entries.end()) {
      ++at;
      continue;
    }
    const AddedToken& token = *entry->token;
    Found here{.begin = at, .end = at + entry->text.size(), .token = &token};
    at = here.end;
    if (!search.wants(*entry, here.begin) ||
        (token.single_word && touches_a_word(text.substr(0, here.begin), text.substr(at))))
      continue;
    // With `of_all`, a token may start in the spaces that the one before it stripped.
    here.begin = std::max(here.begin, done);
    if (token.strip_left)
      here.begin = done + strip_right(text.substr(done, here.begin - done)).size();
    if (token.strip_right) here.end = text.size() - strip_left(text.substr(at)).size();
    if (!token.strip_left || here.begin < here.end) found.push_back(here);
    done = here.end;
    if (!of_all) at = done;
  }
  return found;
}

std::vector<AddedTokenFinder::Found> AddedTokenFinder::longest(const Search& search) const {
  const std::string_view text = search.text;
  std::vector<Found> candidates;
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (const Entry& entry : by_first_byte_[static_cast<unsigned char>(text[at])]) {
      if (text.substr(at).starts_with(entry.text) && search.wants(entry, at))
        candidates.push_back({at, at + entry.text.size(), entry.token});
    }
  }
  std::stable_sort(candidates.begin(), candidates.end(), [](const Found& a, const Found& b) {
    return a.end - a.begin > b.end - b.begin;
  });
  std::string taken(text.size(), 0);
  const auto is_free_space = [&](std::size_t at) {
    return taken[at] == 0 && (text[at] == ' ' || (text[at] >= '\t' && text[at] <= '\r'));
  };
  std::vector<Found> found;
  for (auto [begin, end, token] : candidates) {
    if (std::ranges::count(std::span(taken).subspan(begin, end - begin), 1) != 0) continue;
    while (token->strip_left && begin != 0 && is_free_space(begin - 1)) --begin;
    while (token->strip_right && end != text.size() && is_free_space(end)) ++end;
    std::ranges::fill(std::span(taken).subspan(begin, end - begin), 1);
    found.push_back({begin, end, token});
  }
  std::ranges::sort(found, {}, &Found::begin);
  return found;
}

std::vector<AddedTokenFinder::Part> AddedTokenFinder::cut(std::string_view text, bool find_special,
                                                          std::string_view typed,
                                                          std::span<const Token> guarded) const {
  const Search search{text, find_special, typed, guarded};
  const std::vector<Found> found =
      overlaps_ == Overlaps::kLongestAnywhere ? longest(search) : leftmost(search);
  std::vector<Part> parts;
  parts.reserve(found.size() + 1);
  std::size_t done = 0;
  for (const auto& [begin, end, token] : found) {
    parts.push_back({text.substr(done, begin - done), token});
    done = end;
  }
  parts.push_back({text.substr(done), nullptr});
  return parts;
}

}  // namespace plangate
