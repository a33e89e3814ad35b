// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/pack_cache.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>

#include "engine/base/arguments.h"
#include "engine/base/hash.h"
#include "engine/base/inputs.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/base/staging.h"
#include "engine/import/open.h"
#include "engine/plan/pack.h"
#include "engine/text/sampling_defaults.h"
#include "engine/text/tokenizer.h"

namespace plangate {
namespace {

constexpr std::string_view kStampFile = "source.stamp";
constexpr std::string_view kContentsFile = "contents.json";
constexpr std::string_view kRecipesFile = "recipes.txt";  // A line for each that the pack serves.

// However a source was named, its label here is the same. The hub's folders are named by commit.
std::string label_in_cache(const std::string& identity) {
  const std::size_t repository = identity.rfind("/models--");
  if (repository != std::string::npos)
    return identity.substr(repository + 9, identity.find('/', repository + 1) - repository - 9);
  return Path(identity).filename();
}

std::string suffix_of(const std::string& identity) {
  return "-" + to_hex(hash_bytes(bytes_of(identity)));
}

std::string stamp_heading() { return fmt::format("packer {}\n", kPackerRevision); }

std::vector<std::string> recipes_in(const Path& folder) {
  const std::string listed = peek_text(folder / kRecipesFile);
  return listed.empty() ? std::vector<std::string>() : split_list(listed, '\n');
}

// A file is known by its size, number and times, since a link may have given it another name.
CacheState state_of(const std::string& source, const std::string& stamp) {
  if (!stamp.starts_with(stamp_heading())) return CacheState::kOutdated;
  if (!source.starts_with('/')) return CacheState::kCurrent;
  try {
    for (const std::string& line : split_list(source_stamp(source, {}), '\n')) {
      const std::vector<std::string> words = split_list(line, ' ');
      if (words.size() > 4 && stamp.find(join(std::span(words).last(4), " ")) == std::string::npos)
        return CacheState::kOutdated;
    }
  } catch (const Refusal&) {
    return CacheState::kSourceGone;
  }
  return CacheState::kCurrent;
}

bool have_same_tensors(const Path& a, const Path& b) {
  const auto index = [](const Path& folder) {
    return SafetensorsFile(folder / kContainerFile).metadata("tensors");
  };
  return index(a) == index(b);
}

std::string folder_name(const std::string& identity, const std::string& recipe) {
  std::string name = fmt::format("{}-{}", label_in_cache(identity).substr(0, 60), recipe);
  for (char& c : name) c = std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' ? c : '-';
  return name.erase(0, name.find_first_not_of('-')) + suffix_of(identity);
}

// A user's copy of an entry has its stamp, and another name. Older entries list no recipes.
bool has_own_name(const Path& folder, const std::string& identity) {
  if (!folder.string().ends_with(suffix_of(identity))) return false;
  const std::vector<std::string> recipes = recipes_in(folder);
  return recipes.empty() || std::ranges::any_of(recipes, [&](const std::string& recipe) {
           return folder.filename() == folder_name(identity, recipe);
         });
}

// The hashes of the small files. The container has checksums of its own, and is too large to read
// each time, so it has only what shows that it has been written to.
Json contents_of(const Path& folder) {
  Json hashes = Json::object();
  for (const std::string_view name :
       {kConfigFile, kPlanFile, kTokenizerFile, kSamplingFile, kChatFile})
    hashes[name] = to_hex(hash_bytes(peek_file(folder / name).bytes()));
  struct stat status {};
  stat((folder / kContainerFile).c_str(), &status);
  return Json::object({{"hashes", hashes},
                       {"container", fmt::format("{} {}.{}", status.st_size, status.st_ctim.tv_sec,
                                                 status.st_ctim.tv_nsec)}});
}

// Reads all of the pack only if it has been touched since it was last found whole.
std::optional<std::string> damage_in(const Path& folder, ThreadPool& pool) {
  const Json found = contents_of(folder);
  const std::string recorded = peek_text(folder / kContentsFile);
  if (recorded == found.dump()) return std::nullopt;
  try {
    if (!recorded.empty()) {
      const Json json = Json::parse(recorded, kContentsFile);
      if (const Json* hashes = json.find("hashes");
          hashes == nullptr || *hashes != *found.find("hashes"))
        return "its config, plan or tokenizer has changed";
    }
    load_pack(folder).container->verify(pool);
    static_cast<void>(load_tokenizer(folder));
  } catch (const Refusal& refusal) {
    if (refusal.reason() == Reason::kOutOfMemory) throw;
    return refusal.detail();
  }
  // A cache that is read-only is checked each time.
  if (access(folder.c_str(), W_OK) == 0) write_file(folder / kContentsFile, found.dump());
  return std::nullopt;
}

}  // namespace

SourceRef source_at(const Path& path, std::string label, const SourceOptions& options) {
  std::string stamp = source_stamp(path, options);
  std::error_code ignored;
  return {std::move(label), std::filesystem::canonical(model_root(path), ignored), std::move(stamp),
          [path, options] { return open_source(path, options); }, options.arguments()};
}

Path default_pack_cache() { return user_cache_home() / "plangate" / "packs"; }

Path cached_pack(const SourceRef& source, const Recipe& recipe, const Path& cache,
                 ThreadPool& pool) {
  Path folder = cache / folder_name(source.identity, recipe.name());
  std::string recipes = recipe.name();
  const std::string stamp = fmt::format("{}{}\n{}", stamp_heading(), source.identity, source.stamp);
  const auto fresh = [&](const Path& entry) { return peek_text(entry / kStampFile) == stamp; };
  sweep_folder_once(cache);
  std::vector<Path> kin = is_folder(cache) ? list_folder(cache) : std::vector<Path>();
  std::erase_if(kin, [&](const Path& entry) {
    return !has_own_name(entry, source.identity) || !fresh(entry);
  });
  for (const Path& entry : kin) {
    if (std::ranges::count(recipes_in(entry), recipe.name()) == 0) continue;
    const std::optional<std::string> damage = damage_in(entry, pool);
    if (!damage) return entry;
    notice(fmt::format("the pack in the cache is damaged: {}", *damage));
    folder = entry;
    recipes = peek_text(entry / kRecipesFile);
  }

  const Source opened = source.open();
  // Two processes may pack at once. Each publishes a whole pack, and the two are identical.
  TempFolder staged(folder);
  notice(fmt::format("packing {} into {}", source.label, folder.string()));
  write_pack(opened, recipe, {}, staged.path(), pool);
  for (const Path& entry : kin) {
    if (entry == folder || damage_in(entry, pool) || !have_same_tensors(entry, staged.path()))
      continue;
    notice(fmt::format("that gave the weights of {}, so only that pack is kept", entry.string()));
    write_file(entry / kRecipesFile,
               fmt::format("{}\n{}", peek_text(entry / kRecipesFile), recipe.name()));
    return entry;
  }
  write_file(staged.path() / kStampFile, stamp);
  write_file(staged.path() / kRecipesFile, recipes);
  write_file(staged.path() / kContentsFile, contents_of(staged.path()).dump());
  if (!fresh(folder) || std::ranges::count(recipes_in(folder), recipe.name()) == 0 ||
      damage_in(folder, pool))
    staged.move_over_own_work(folder);
  return folder;
}

bool is_in_cache(const Path& pack) { return is_present(pack / kStampFile); }

std::vector<CacheEntry> cache_entries(const Path& cache) {
  std::vector<CacheEntry> entries;
  for (const Path& folder : is_folder(cache) ? list_folder(cache) : std::vector<Path>()) {
    const std::string stamp = peek_text(folder / kStampFile);
    const std::size_t start = stamp.find('\n') + 1;
    const std::string source = stamp.substr(start, stamp.find('\n', start) - start);
    const bool is_entry = stamp.starts_with("packer ") && has_own_name(folder, source);
    if (!is_entry && !(folder.filename() == kGateMemoryFolder && is_folder(folder))) continue;
    CacheEntry& entry =
        entries.emplace_back(CacheEntry{.folder = folder, .recipes = recipes_in(folder)});
    for (const auto& file : std::filesystem::recursive_directory_iterator(folder))
      entry.bytes += file.is_regular_file() ? file.file_size() : 0;
    if (!is_entry) continue;
    entry.source = source;
    entry.state = state_of(source, stamp);
  }
  return entries;
}

// It is moved away first, so that nobody sees half of it.
void remove_from_cache(const CacheEntry& entry) {
  const TempFolder bin(entry.folder);
  std::error_code error;
  std::filesystem::rename(entry.folder, bin.path() / "removed", error);
  if (error) refuse_write(entry.folder, error.message());
}

void verify_weights(const Pack& pack, ThreadPool& pool) {
  try {
    pack.container->verify(pool);
  } catch (const Refusal& refusal) {
    std::error_code ignored;
    if (!is_in_cache(pack.folder) || !std::filesystem::remove(pack.folder / kContentsFile, ignored))
      throw;
    refuse(refusal.reason(), refusal.detail(),
           "run the command again, and the source will be packed afresh; and check the disk");
  }
}

}  // namespace plangate
