// SPDX-License-Identifier: Apache-2.0
// Reading files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"
#include "engine/base/pages.h"

namespace plangate {

using Path = std::filesystem::path;

// A whole file, read-only. Refuses one that is absent, unreadable or not a regular file.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] Bytes bytes() const { return pages_.bytes(); }
  [[nodiscard]] const Pages& pages() const { return pages_; }
  [[nodiscard]] int descriptor() const { return file_.get(); }

  // Refuses a file that ends before `offset + size`.
  [[nodiscard]] Bytes slice(std::size_t offset, std::size_t size, std::string_view what) const;
  // Refuses what people get in place of a model file: nothing, a git-lfs pointer, a web page.
  void refuse_stand_ins() const;
  // Takes what has been read out of this process's resident set. It can still be read again.
  void release_pages() const;

 private:
  Path path_;
  Descriptor file_;
  Pages pages_;
};

// Also reads pipes.
[[nodiscard]] std::string read_file(const Path& path);
[[nodiscard]] Json read_json(const Path& path);

// These follow links and never throw.
[[nodiscard]] bool is_present(const Path& path);
[[nodiscard]] bool is_folder(const Path& path);
// Whether anything is there but an empty folder.
[[nodiscard]] bool is_occupied(const Path& path);
// Sorted.
[[nodiscard]] std::vector<Path> list_folder(const Path& folder);

[[nodiscard]] Path beside_this_program(std::string_view name);

// Nothing if the variable is unset or empty.
[[nodiscard]] std::optional<std::string> environment(const char* name);
// XDG_CACHE_HOME, or its default.
[[nodiscard]] Path user_cache_home();

}  // namespace plangate
