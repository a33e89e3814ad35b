// SPDX-License-Identifier: Apache-2.0
#include "engine/base/output.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "engine/base/inputs.h"
#include "engine/base/staging.h"

namespace plangate {
namespace {

namespace fs = std::filesystem;

void check_written(bool succeeded, const Path& path) {
  if (!succeeded) refuse_write(path, std::strerror(errno));
}

// Absolute, with links resolved and no trailing slash.
Path resolved(const Path& path) {
  std::error_code error;
  const Path full = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) refuse_write(path, error.message());
  return full.has_filename() ? full : full.parent_path();
}

bool is_read_data(const Path& file) { return is_input(file) && !format_of(file).is_record; }

[[noreturn]] void refuse_replacing_input(const Path& path) {
  refuse(Reason::kOutputExists, path.string() + " is also an input, and would be replaced",
         "give another path for the output");
}

}  // namespace

void refuse_write(const Path& path, std::string_view why) {
  rlimit limit{};
  const bool limited = why == std::strerror(EFBIG) && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
                       limit.rlim_cur != RLIM_INFINITY;
  refuse(Reason::kWriteFailed, fmt::format("cannot write {}: {}", path.string(), why),
         limited ? fmt::format("raise this process's limit of {} bytes a file, with `ulimit -f`",
                               limit.rlim_cur)
                 : "choose a folder that exists, that you may write to and that has room");
}

void make_folders(const Path& folder) {
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) refuse_write(folder, error.message());
}

void check_output(const Path& path, std::string_view format) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return;
  // A link's own name says nothing of the file behind it.
  const FileFormat found = format_of(resolved(path));
  if (is_input(path) && !(found.is_record && found.name == format)) refuse_replacing_input(path);
  const bool readable = access(path.c_str(), R_OK) == 0;
  if (readable && (found.name == formats::kUnmarked || found.name == format)) return;
  refuse(Reason::kOutputExists,
         fmt::format("{} is a file of {}, and would be replaced", path.string(),
                     readable ? "another format, " + found.name : "a format that cannot be read"),
         "give another path for the output, or delete that file first");
}

void check_output_folder(const Path& folder) {
  for (const Path& entry : list_folder(folder)) {
    std::error_code ignored;
    if (fs::is_symlink(entry, ignored)) continue;
    if (is_folder(entry)) check_output_folder(entry);
    if (is_read_data(entry)) refuse_replacing_input(entry);
  }
}

void remove_leftovers(const Path& folder) {
  sweep_folder(folder);
  for (const Path& entry : list_folder(folder)) {
    std::error_code ignored;
    if (fs::is_directory(fs::symlink_status(entry, ignored))) remove_leftovers(entry);
  }
}

OutputFile::OutputFile(Path path, unsigned permissions) : path_(std::move(path)) {
  struct stat status {};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    check_written(file_.get() >= 0, path_);
    return;
  }
  if (is_read_data(path_)) refuse_replacing_input(path_);
  path_ = resolved(path_);
  pending_ = true;
  sweep_folder_once(path_.parent_path());
  // A file with no name goes with its writer. Only /proc can give it one.
  if (access("/proc/self/fd", X_OK) == 0)
    file_ =
        Descriptor(open(path_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, permissions));
  if (file_.get() >= 0) {
    flock(file_.get(), LOCK_EX);
    return;
  }
  do {
    staged_ = staging_name(path_);
    file_ = Descriptor(open(staged_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
    check_written(file_.get() >= 0, path_);
  } while (!claim_staged(file_, staged_));
  track_staged(staged_);
}

OutputFile::~OutputFile() {
  if (!staged_.empty()) discard_staged(staged_);
}

void OutputFile::append(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    check_written(count > 0, path_);
    bytes = bytes.subspan(count);
    size_ += count;
  }
}

void OutputFile::write_at(std::size_t offset, Bytes bytes) {
  const std::size_t end = std::max(size_, offset + bytes.size());
  check_written(lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET) >= 0, path_);
  append(bytes);
  size_ = end;
  check_written(lseek(file_.get(), 0, SEEK_END) >= 0, path_);
}

void OutputFile::truncate(std::size_t size) {
  check_written(
      ftruncate(file_.get(), static_cast<off_t>(size)) == 0 && lseek(file_.get(), 0, SEEK_END) >= 0,
      path_);
  size_ = size;
}

bool OutputFile::link_as(const Path& name) const {
  const std::string own =
      staged_.empty() ? fmt::format("/proc/self/fd/{}", file_.get()) : staged_.string();
  return linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void OutputFile::commit() {
  if (!std::exchange(pending_, false)) return;
  check_written(fdatasync(file_.get()) == 0, path_);
  if (is_present(path_) && !is_staged_here(path_))
    check_output(path_, format_of(Pages(file_, size_, false).bytes(), path_).name);
  const auto held = hold_staged();
  if (staged_.empty()) {
    if (link_as(path_)) return;
    // A link replaces nothing, so the file needs a name of its own for a moment.
    const Path name = staging_name(path_);
    check_written(link_as(name), path_);
    staged_ = name;
  }
  check_written(rename(staged_.c_str(), path_.c_str()) == 0, path_);
}

void OutputFile::commit_new() {
  if (std::exchange(pending_, false)) {
    check_written(fdatasync(file_.get()) == 0, path_);
    const auto held = hold_staged();
    if (link_as(path_)) return;
    // Some file systems have no links.
    if (!is_present(path_)) {
      check_written(!staged_.empty() && rename(staged_.c_str(), path_.c_str()) == 0, path_);
      return;
    }
  }
  refuse(Reason::kOutputExists, path_.string() + " exists", "choose another name");
}

void write_file(const Path& path, Bytes bytes) {
  OutputFile file(path);
  file.append(bytes);
  file.commit();
}

void write_file(const Path& path, std::string_view text) { write_file(path, bytes_of(text)); }

TempFolder::TempFolder() {
  const Path parent = resolved(environment("TMPDIR").value_or("/tmp"));
  sweep_folder_once(parent);
  create_beside(parent / "plangate", 0700);
}

TempFolder::TempFolder(const Path& destination) {
  const Path full = resolved(destination);
  make_folders(full.parent_path());
  sweep_folder(full.parent_path());
  create_beside(full, 0777);
}

void TempFolder::create_beside(const Path& destination, unsigned permissions) {
  do {
    path_ = staging_name(destination);
    check_written(mkdir(path_.c_str(), permissions) == 0, destination);
    lock_ = Descriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  } while (!claim_staged(lock_, path_));
  track_staged(path_);
}

TempFolder::~TempFolder() { discard_staged(path_); }

void TempFolder::move_to(const Path& destination) {
  check_output_folder(destination);
  move_over_own_work(destination);
}

void TempFolder::move_over_own_work(const Path& destination) {
  const Path full = resolved(destination);
  const auto held = hold_staged();
  if (rename(path_.c_str(), full.c_str()) != 0) {
    check_written(errno == ENOTEMPTY || errno == EEXIST, full);
    // The old contents take this folder's name, and go with it.
    if (renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, full.c_str(), RENAME_EXCHANGE) != 0) {
      // Some file systems cannot exchange. There the name is vacant for a moment, but never
      // partial.
      const Path old = staging_name(full);
      check_written(
          rename(full.c_str(), old.c_str()) == 0 && rename(path_.c_str(), full.c_str()) == 0, full);
      static_cast<void>(rename(old.c_str(), path_.c_str()));
    }
  }
  lock_ = Descriptor();
}

Descriptor lock_file(const Path& path) {
  make_folders(path.parent_path());
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  check_written(file.get() >= 0 && flock(file.get(), LOCK_EX) == 0, path);
  return file;
}

std::optional<Descriptor> try_lock_file(const Path& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  check_written(file.get() >= 0, path);
  if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  check_written(errno == EWOULDBLOCK, path);
  return std::nullopt;
}

}  // namespace plangate
