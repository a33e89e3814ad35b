// SPDX-License-Identifier: Apache-2.0
// Writing files so that nobody ever sees half of one. Every failure is a `write-failed` refusal.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "engine/core/files.h"

namespace plangate {

[[noreturn]] void refuse_write(const Path& path, std::string_view why);
void make_folders(const Path& folder);

// Appears under its name, whole, on commit; otherwise it leaves nothing. A path that is already
// something other than a regular file, such as /dev/null or a pipe, is written directly.
class OutputFile {
 public:
  explicit OutputFile(Path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(Bytes bytes);
  void write_at(std::size_t offset, Bytes bytes);
  void truncate(std::size_t size);
  [[nodiscard]] std::size_t size() const { return size_; }
  void commit();

 private:
  Path path_;
  Path staged_;  // Empty when writing directly, or once committed.
  Descriptor file_;
  std::size_t size_ = 0;
};

void write_file(const Path& path, Bytes bytes);
void write_file(const Path& path, std::string_view text);

// A folder that is removed with its contents unless it has been moved.
class TempFolder {
 public:
  TempFolder();
  // Beside `destination`, ready to be moved there. Folders left by killed writers are removed.
  explicit TempFolder(const Path& destination);
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  [[nodiscard]] const Path& path() const { return path_; }
  // Replaces whatever is at `destination` in one step.
  void move_to(const Path& destination);

 private:
  Path path_;
  Descriptor lock_;
};

// An exclusive lock between processes, released when its holder ends in any way.
[[nodiscard]] Descriptor lock_file(const Path& path);
// The same without waiting: nothing if another holds it.
[[nodiscard]] std::optional<Descriptor> try_lock_file(const Path& path);

}  // namespace plangate
