// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/import/packer.h"

namespace plangate {

// A source that can be named and dated without being opened.
struct SourceRef {
  std::string label;     // For people.
  std::string identity;  // The same for as long as it is the same source, however it changes.
  std::string stamp;     // Changes when its contents do.
  std::function<Source()> open;
  std::vector<std::string> arguments;  // With `identity` as MODEL, they open it in another program.
};

[[nodiscard]] SourceRef source_at(const Path& path, std::string label,
                                  const SourceOptions& options = {});
[[nodiscard]] Path default_pack_cache();

// The folder of the source's pack, which is made first if it is absent, stale or damaged. A source
// keeps one pack for all the recipes that give the same tensors, and its container names the first
// of them. Safe between processes.
[[nodiscard]] Path cached_pack(const SourceRef& source, const Recipe& recipe, const Path& cache,
                               ThreadPool& pool);

[[nodiscard]] bool is_in_cache(const Path& pack);

// What gates keep between runs, beside the packs.
inline constexpr std::string_view kGateMemoryFolder = "gate-memory";

enum class CacheState { kCurrent, kOutdated, kSourceGone };
constexpr auto enum_names(CacheState /*unused*/) {
  return names("current", "outdated", "source gone");
}

struct CacheEntry {
  Path folder;
  std::string source;
  std::vector<std::string> recipes;
  std::size_t bytes = 0;
  CacheState state = CacheState::kCurrent;
};

// Only what plangate has put there, since the folder may be one of the user's own.
[[nodiscard]] std::vector<CacheEntry> cache_entries(const Path& cache);
// A process that is using the pack keeps its weights.
void remove_from_cache(const CacheEntry& entry);

struct Pack;

// Container::verify. Bytes that a disk has changed leave no other trace, so a pack in the cache
// that fails here is marked to be made again.
void verify_weights(const Pack& pack, ThreadPool& pool);

}  // namespace plangate
