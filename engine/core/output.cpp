// SPDX-License-Identifier: Apache-2.0
#include "engine/core/output.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

namespace plangate {
namespace {

namespace fs = std::filesystem;

void check(bool succeeded, const Path& path) {
  if (!succeeded) refuse_write(path, std::strerror(errno));
}

// Absolute, with links resolved and no trailing slash.
Path resolved(const Path& path) {
  std::error_code error;
  const Path full = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) refuse_write(path, error.message());
  return full.has_filename() ? full : full.parent_path();
}

std::string staging_prefix(const Path& destination) {
  return fmt::format(".{}.partial-", destination.filename().string());
}

Path staging_name(const Path& destination) {
  static std::atomic<unsigned> serial;
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  return destination.parent_path() /
         fmt::format("{}{}-{}-{:x}", staging_prefix(destination), getpid(), serial++, now);
}

Descriptor try_lock_folder(const Path& folder) {
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return lock.get() >= 0 && flock(lock.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(lock)
                                                                      : Descriptor();
}

}  // namespace

void refuse_write(const Path& path, std::string_view why) {
  refuse(Reason::kWriteFailed, fmt::format("cannot write {}: {}", path.string(), why),
         "choose a folder that exists, that you may write to and that has room");
}

void make_folders(const Path& folder) {
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) refuse_write(folder, error.message());
}

OutputFile::OutputFile(Path path) : path_(std::move(path)) {
  struct stat status {};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    path_ = resolved(path_);
    staged_ = staging_name(path_);
    file_ = Descriptor(open(staged_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  }
  check(file_.get() >= 0, path_);
}

OutputFile::~OutputFile() {
  if (!staged_.empty()) unlink(staged_.c_str());
}

void OutputFile::append(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    check(count > 0, path_);
    bytes = bytes.subspan(count);
    size_ += count;
  }
}

void OutputFile::write_at(std::size_t offset, Bytes bytes) {
  const std::size_t end = std::max(size_, offset + bytes.size());
  check(lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET) >= 0, path_);
  append(bytes);
  size_ = end;
  check(lseek(file_.get(), 0, SEEK_END) >= 0, path_);
}

void OutputFile::truncate(std::size_t size) {
  check(
      ftruncate(file_.get(), static_cast<off_t>(size)) == 0 && lseek(file_.get(), 0, SEEK_END) >= 0,
      path_);
  size_ = size;
}

void OutputFile::commit() {
  if (staged_.empty()) return;
  check(fdatasync(file_.get()) == 0 && rename(staged_.c_str(), path_.c_str()) == 0, path_);
  staged_.clear();
}

void write_file(const Path& path, Bytes bytes) {
  OutputFile file(path);
  file.append(bytes);
  file.commit();
}

void write_file(const Path& path, std::string_view text) { write_file(path, bytes_of(text)); }

TempFolder::TempFolder() {
  std::string pattern = Path(environment("TMPDIR").value_or("/tmp")) / "plangate-XXXXXX";
  check(mkdtemp(pattern.data()) != nullptr, pattern);
  path_ = pattern;
}

TempFolder::TempFolder(const Path& destination) {
  const Path full = resolved(destination);
  make_folders(full.parent_path());
  // Holding the parent keeps another writer from seeing this folder before it is locked.
  const Descriptor parent(open(full.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  flock(parent.get(), LOCK_EX);
  for (const Path& entry : list_folder(full.parent_path())) {
    if (entry.filename().string().starts_with(staging_prefix(full)) &&
        try_lock_folder(entry).get() >= 0) {
      std::error_code ignored;
      fs::remove_all(entry, ignored);
    }
  }
  const Path staged = staging_name(full);
  check(mkdir(staged.c_str(), 0777) == 0, full);
  path_ = staged;
  lock_ = try_lock_folder(path_);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void TempFolder::move_to(const Path& destination) {
  const Path full = resolved(destination);
  if (rename(path_.c_str(), full.c_str()) == 0) return;
  check(errno == ENOTEMPTY || errno == EEXIST, full);
  // The old contents take this folder's name, and go with it.
  if (renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, full.c_str(), RENAME_EXCHANGE) == 0) return;
  // Some file systems cannot exchange. There the name is vacant for a moment, but never partial.
  const Path old = staging_name(full);
  check(rename(full.c_str(), old.c_str()) == 0 && rename(path_.c_str(), full.c_str()) == 0, full);
  path_ = old;
}

Descriptor lock_file(const Path& path) {
  make_folders(path.parent_path());
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  check(file.get() >= 0 && flock(file.get(), LOCK_EX) == 0, path);
  return file;
}

std::optional<Descriptor> try_lock_file(const Path& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  check(file.get() >= 0, path);
  if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  check(errno == EWOULDBLOCK, path);
  return std::nullopt;
}

}  // namespace plangate
