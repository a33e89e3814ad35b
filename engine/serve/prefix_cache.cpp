// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/prefix_cache.h"

#include <algorithm>
#include <utility>

namespace plangate::serve {
namespace {

std::size_t shared_length(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

PrefixCache::Match PrefixCache::find(std::span<const Token> tokens) {
  Match match;
  Entry* used = nullptr;
  for (Entry& entry : entries_) {
    const std::size_t shared = shared_length(tokens, entry.snapshot.tokens);
    match.shared = std::max(match.shared, shared);
    if (shared <= match.usable || !entry.snapshot.can_give(shared)) continue;
    match.usable = shared;
    used = &entry;
  }
  if (used == nullptr) return match;
  used->worth = std::max(used->worth, floor_ + match.usable);
  match.snapshot = &used->snapshot;
  return match;
}

void PrefixCache::keep(Sequence& sequence, bool extra) {
  const std::span<const Token> tokens = sequence.tokens();
  const std::size_t bytes = sequence.snapshot_bytes();
  const Match before = find(tokens);
  const auto is_spared = [&](const Entry& entry) {
    return extra && &entry.snapshot == before.snapshot;
  };
  const auto spared = std::ranges::find_if(entries_, is_spared);
  if (bytes + (spared != entries_.end() ? spared->bytes : 0) > most_bytes_ ||
      before.usable == tokens.size())
    return;
  std::erase_if(entries_, [&](const Entry& entry) {
    const std::size_t own = entry.snapshot.tokens.size();
    const bool covered =
        sequence.can_always_be_cut() && shared_length(tokens, entry.snapshot.tokens) == own;
    bytes_ -= covered ? entry.bytes : 0;
    return covered;
  });
  while (bytes_ + bytes > most_bytes_ || entries_.size() == kMostEntries) {
    const auto least = std::ranges::min_element(
        entries_, {}, [&](const Entry& entry) { return std::pair(is_spared(entry), entry.worth); });
    floor_ = least->worth;
    bytes_ -= least->bytes;
    entries_.erase(least);
  }
  entries_.push_back({sequence.snapshot(), bytes, floor_ + tokens.size()});
  bytes_ += bytes;
}

void PrefixCache::clear() {
  entries_.clear();
  bytes_ = 0;
}

}  // namespace plangate::serve
