// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/pack_cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "engine/core/hash.h"
#include "engine/core/output.h"
#include "engine/core/progress.h"
#include "engine/import/open.h"
#include "engine/plan/pack.h"

namespace plangate {
namespace {

constexpr std::string_view kStampFile = "source.stamp";

std::string folder_name(const SourceRef& source, const Recipe& recipe) {
  std::string name = fmt::format(
      "{}-{}",
      source.label.substr(source.label.size() - std::min<std::size_t>(source.label.size(), 60)),
      recipe.name());
  for (char& c : name) c = std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' ? c : '-';
  return fmt::format("{}-{}", name.substr(name.find_first_not_of('-')),
                     to_hex(hash_bytes(bytes_of(source.identity))));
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
  const auto fresh = [&] {
    return is_present(folder / kStampFile) && read_file(folder / kStampFile) == stamp;
  };
  if (fresh()) return folder;

  const Source opened = source.open();
  // Two processes may pack at once. Each publishes a whole pack, and the two are identical.
  TempFolder staged(folder);
  notice(fmt::format("packing {} into {}", source.label, folder.string()));
  write_pack(opened, recipe, {}, staged.path(), pool);
  write_file(staged.path() / kStampFile, stamp);
  if (!fresh()) staged.move_to(folder);
  return folder;
}

}  // namespace plangate
