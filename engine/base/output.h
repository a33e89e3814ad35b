// SPDX-License-Identifier: Apache-2.0
// The one way of writing outputs. Nobody ever sees half of one, a killed writer leaves nothing that
// the next does not remove, and no output replaces an input or a file of another format. That is
// refused as `output-exists`, and every other failure as `write-failed`.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "engine/base/file_format.h"
#include "engine/base/files.h"

namespace plangate {

[[noreturn]] void refuse_write(const Path& path, std::string_view why);
void make_folders(const Path& folder);

// Refuses if writing a file of `format`, such as "plangate.report" or formats::kGguf, would replace
// a file that this process has read (see inputs.h), or one of another recognisable format. A record
// that was read may be replaced by its next version. OutputFile checks this itself on commit; call
// it before long work, so that the refusal comes first.
void check_output(const Path& path, std::string_view format);
// Refuses if replacing the folder would remove weights or data that this process has read.
void check_output_folder(const Path& folder);

// Removes what killed writers have left, in the folder and in those below it.
void remove_leftovers(const Path& folder);

// Appears under its name, whole, on commit; otherwise it leaves nothing. A path that is already
// something other than a regular file, such as /dev/null or a pipe, is written directly. Inside a
// TempFolder, any file may be replaced.
class OutputFile {
 public:
  explicit OutputFile(Path path, unsigned permissions = 0666);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(Bytes bytes);
  void write_at(std::size_t offset, Bytes bytes);
  void truncate(std::size_t size);
  [[nodiscard]] std::size_t size() const { return size_; }
  void commit();
  // The same, but refuses to replace anything.
  void commit_new();

 private:
  [[nodiscard]] bool link_as(const Path& name) const;

  Path path_;
  Path staged_;  // Empty while the file has no name, and when it is written directly.
  Descriptor file_;
  std::size_t size_ = 0;
  bool pending_ = false;  // False when writing directly, and once committed.
};

void write_file(const Path& path, Bytes bytes);
void write_file(const Path& path, std::string_view text);

// A folder that is removed with its contents unless it has been moved. Making one removes those
// that killed writers have left in the same place.
class TempFolder {
 public:
  // In TMPDIR.
  TempFolder();
  // Beside `destination`, ready to be moved there.
  explicit TempFolder(const Path& destination);
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  [[nodiscard]] const Path& path() const { return path_; }
  // Replaces whatever is at `destination` in one step, after check_output_folder.
  void move_to(const Path& destination);
  // Without that check, for a folder that the program made and has found to be stale or damaged.
  void move_over_own_work(const Path& destination);

 private:
  void create_beside(const Path& destination, unsigned permissions);

  Path path_;
  Descriptor lock_;
};

// An exclusive lock between processes, released when its holder ends in any way.
[[nodiscard]] Descriptor lock_file(const Path& path);
// The same without waiting: nothing if another holds it.
[[nodiscard]] std::optional<Descriptor> try_lock_file(const Path& path);

}  // namespace plangate
