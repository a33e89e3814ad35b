// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <list>
#include <span>

#include "engine/runtime/sequence.h"

namespace plangate::serve {

// Snapshots of what sequences have read, within a budget. It evicts by GreedyDual: an entry's worth
// is its tokens, plus that of the last entry evicted before its last use. So short requests between
// a chat's turns evict one another first, and what is never used again goes in the end.
class PrefixCache {
 public:
  static constexpr std::size_t kMostEntries = 64;

  struct Match {
    const Snapshot* snapshot = nullptr;  // Valid until the cache changes.
    std::size_t usable = 0;
    // The longest prefix that any entry shares. A recurrent state cannot be cut back to it.
    std::size_t shared = 0;
  };

  explicit PrefixCache(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  [[nodiscard]] Match find(std::span<const Token> tokens);
  // An `extra` never takes the place of the checkpoint before it, which is likelier to be used.
  void keep(Sequence& sequence, bool extra);
  void clear();
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  struct Entry {
    Snapshot snapshot;
    std::size_t bytes;
    std::size_t worth;
  };

  std::size_t most_bytes_;
  std::size_t bytes_ = 0;
  std::size_t floor_ = 0;
  std::list<Entry> entries_;
};

}  // namespace plangate::serve
