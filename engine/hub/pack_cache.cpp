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
#include <string_view>
#include <system_error>
#include <utility>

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

std::string folder_name(const SourceRef& source, const Recipe& recipe) {
  std::string name = fmt::format(
      "{}-{}",
      source.label.substr(source.label.size() - std::min<std::size_t>(source.label.size(), 60)),
      recipe.name());
  for (char& c : name) c = std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' ? c : '-';
  return fmt::format("{}-{}", name.substr(name.find_first_not_of('-')),
                     to_hex(hash_bytes(bytes_of(source.identity))));
}

// The hashes of the small files. The container has checksums of its own, and is too large to read
// each time, so it has only what shows that it has been written to.
Json contents_of(const Path& folder) {
  Json hashes = Json::object();
  for (const std::string_view name : {kConfigFile, kPlanFile, kTokenizerFile, kSamplingFile})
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
  Path folder = cache / folder_name(source, recipe);
  const std::string stamp =
      fmt::format("packer {}\n{}\n{}", kPackerRevision, source.identity, source.stamp);
  const auto fresh = [&] { return peek_text(folder / kStampFile) == stamp; };
  sweep_folder_once(cache);
  if (fresh()) {
    const std::optional<std::string> damage = damage_in(folder, pool);
    if (!damage) return folder;
    notice(fmt::format("the pack in the cache is damaged: {}", *damage));
  }

  const Source opened = source.open();
  // Two processes may pack at once. Each publishes a whole pack, and the two are identical.
  TempFolder staged(folder);
  notice(fmt::format("packing {} into {}", source.label, folder.string()));
  write_pack(opened, recipe, {}, staged.path(), pool);
  write_file(staged.path() / kStampFile, stamp);
  write_file(staged.path() / kContentsFile, contents_of(staged.path()).dump());
  if (!fresh() || damage_in(folder, pool)) staged.move_over_own_work(folder);
  return folder;
}

void verify_weights(const Pack& pack, ThreadPool& pool) {
  try {
    pack.container->verify(pool);
  } catch (const Refusal& refusal) {
    std::error_code ignored;
    if (!is_present(pack.folder / kStampFile) ||
        !std::filesystem::remove(pack.folder / kContentsFile, ignored))
      throw;
    refuse(refusal.reason(), refusal.detail(),
           "run the command again, and the source will be packed afresh; and check the disk");
  }
}

}  // namespace plangate
