// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/progress.h"
#include "engine/cli/commands.h"

namespace plangate {
namespace {

struct CacheOptions : ModelOptions {
  std::vector<std::string> names;
  bool only_stale = false;
};

void show(const CacheOptions& options, const std::vector<CacheEntry>& entries,
          std::string_view verb) {
  std::vector<std::vector<std::string>> rows{{"entry", "weights", "size", "state"}};
  Json::Array listed;
  std::size_t bytes = 0;
  for (const CacheEntry& entry : entries) {
    bytes += entry.bytes;
    rows.push_back({entry.folder.filename(), join(entry.recipes), format_bytes(entry.bytes),
                    std::string(name_of(entry.state))});
    listed.push_back(Json::object({{"name", entry.folder.filename().string()},
                                   {"source", entry.source},
                                   {"weights", Json::array(entry.recipes)},
                                   {"bytes", entry.bytes},
                                   {"state", entry.state}}));
  }
  const std::string folder = options.pack_cache();
  print(options.json
            ? Json::object({{"folder", folder}, {"entries", listed}, {"bytes", bytes}}).dump()
            : fmt::format("{}{} {} in {}\n", entries.empty() ? "" : format_table(rows), verb,
                          format_bytes(bytes), one_line(folder)));
}

int list_cache(const CacheOptions& options) {
  show(options, cache_entries(options.pack_cache()), "There is");
  return kDone;
}

int clean_cache(const CacheOptions& options) {
  std::vector<CacheEntry> entries = cache_entries(options.pack_cache());
  const auto name = [](const CacheEntry& entry) { return entry.folder.filename().string(); };
  for (const std::string& given : options.names) {
    if (std::ranges::count(entries, given, name) == 0)
      refuse(Reason::kFileMissing, fmt::format("the cache has no entry {}", given),
             "give a name that `plangate cache list` shows");
  }
  std::erase_if(entries, [&](const CacheEntry& entry) {
    return (options.only_stale && entry.state == CacheState::kCurrent) ||
           (!options.names.empty() && std::ranges::count(options.names, name(entry)) == 0);
  });
  std::ranges::for_each(entries, remove_from_cache);
  show(options, entries, "Removed");
  return kDone;
}

}  // namespace

void add_cache_commands(const Command& program) {
  const auto options = std::make_shared<CacheOptions>();
  const Command cache = program.subcommand(
      "cache", "List or remove the packs that were made from sources", "cache list");
  const Command list =
      cache.subcommand("list", "List them; `cache` alone does the same", "cache list");
  const Command clean = cache.subcommand(
      "clean", "Remove them; each is made again when it is next needed", "cache clean --stale");
  for (const Command& command : {cache, list, clean}) {
    declare_cache_option(command, *options);
    command.flag("--json", "Print one JSON document", options->json);
  }
  clean.repeated("ENTRY", "", "Only these (default: all)",
                 [options](const std::string& given) { options->names.push_back(given); });
  clean.make_optional("ENTRY");
  clean.flag("--stale", "Only those that are outdated, or whose source has gone",
             options->only_stale);
  cache.on_run([options] { return list_cache(*options); });
  list.on_run([options] { return list_cache(*options); });
  clean.on_run([options] { return clean_cache(*options); });
}

}  // namespace plangate
