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
// keeps one pack for each recipe. Safe between processes.
[[nodiscard]] Path cached_pack(const SourceRef& source, const Recipe& recipe, const Path& cache,
                               ThreadPool& pool);

struct Pack;

// Container::verify. Bytes that a disk has changed leave no other trace, so a pack in the cache
// that fails here is marked to be made again.
void verify_weights(const Pack& pack, ThreadPool& pool);

}  // namespace plangate
