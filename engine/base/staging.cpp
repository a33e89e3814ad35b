// SPDX-License-Identifier: Apache-2.0
#include "engine/base/staging.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

namespace plangate {
namespace {

constexpr std::string_view kStagingMark = ".partial-";

struct StagedPaths {
  std::mutex mutex;
  std::set<std::string> live;
  std::set<std::string> swept;
};

// Never destroyed, as a signal may come while the process exits.
StagedPaths& staged_paths() {
  static auto& paths = *new StagedPaths();
  return paths;
}

// The process that made it, if this is a staging name.
std::optional<std::string> stager_of(const std::string& name) {
  const std::size_t mark = name.rfind(kStagingMark);
  if (!name.starts_with('.') || mark == std::string::npos || mark == 0) return std::nullopt;
  const std::string rest = name.substr(mark + kStagingMark.size());
  std::array<char, 16> process{};
  int end = 0;
  const bool matches =
      std::sscanf(rest.c_str(), "%15[0-9]-%*[0-9]-%*[0-9a-f]%n", process.data(), &end) == 1 &&
      end == std::ssize(rest);
  return matches ? std::optional<std::string>(process.data()) : std::nullopt;
}

// There, another machine's lock on a folder cannot be seen.
bool is_on_network(const Descriptor& file) {
  constexpr std::array<std::uint32_t, 6> kShared{NFS_SUPER_MAGIC,  SMB2_SUPER_MAGIC,
                                                 CIFS_SUPER_MAGIC, CEPH_SUPER_MAGIC,
                                                 FUSE_SUPER_MAGIC, V9FS_MAGIC};
  struct statfs system {};
  return fstatfs(file.get(), &system) != 0 ||
         std::ranges::count(kShared, static_cast<std::uint32_t>(system.f_type)) != 0;
}

void remove_quietly(const Path& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace

Path staging_name(const Path& destination) {
  constexpr std::size_t kMostNameBytes = 200;  // The whole must fit in 255.
  static std::atomic<unsigned> serial;
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  return destination.parent_path() /
         fmt::format(".{}{}{}-{}-{:x}", destination.filename().string().substr(0, kMostNameBytes),
                     kStagingMark, getpid(), serial++, now);
}

bool is_staged_here(const Path& path) {
  const std::string own = std::to_string(getpid());
  return std::any_of(path.begin(), path.end(),
                     [&](const Path& part) { return stager_of(part.string()) == own; });
}

bool claim_staged(const Descriptor& opened, const Path& staged) {
  // Where there are no locks, no sweep can take one either.
  const bool taken = flock(opened.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  return !taken && is_present(staged);
}

void sweep_folder(const Path& folder) {
  constexpr std::time_t kDaySeconds = 86400;
  for (const Path& entry : list_folder(folder)) {
    if (!stager_of(entry.filename().string())) continue;
    const Descriptor opened(open(entry.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat status {};
    if (fstat(opened.get(), &status) != 0 || status.st_uid != geteuid()) continue;
    if (is_on_network(opened) && std::time(nullptr) - status.st_mtime < kDaySeconds) continue;
    if (flock(opened.get(), LOCK_EX | LOCK_NB) == 0) remove_quietly(entry);
  }
}

void sweep_folder_once(const Path& folder) {
  if (is_staged_here(folder)) return;
  if (const auto held = hold_staged(); !staged_paths().swept.insert(folder.string()).second) return;
  sweep_folder(folder);
}

void track_staged(const Path& staged) {
  const auto held = hold_staged();
  staged_paths().live.insert(staged.string());
}

void discard_staged(const Path& staged) {
  remove_quietly(staged);
  const auto held = hold_staged();
  staged_paths().live.erase(staged.string());
}

std::unique_lock<std::mutex> hold_staged() { return std::unique_lock(staged_paths().mutex); }

void abandon_staged() {
  static_cast<void>(hold_staged().release());
  for (const std::string& path : staged_paths().live) remove_quietly(path);
}

}  // namespace plangate
