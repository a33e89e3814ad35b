// SPDX-License-Identifier: Apache-2.0
#include "engine/base/inputs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "engine/base/staging.h"

namespace plangate {
namespace {

// Inodes are reused, so a file is also known by its size and time.
using FileVersion = std::tuple<off_t, time_t, long>;

FileVersion version_in(const struct stat& status) {
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

struct NotedInputs {
  std::mutex mutex;
  std::map<std::pair<dev_t, ino_t>, FileVersion> files;
};

NotedInputs& noted_inputs() {
  static NotedInputs noted;
  return noted;
}

bool stat_regular(const Path& file, struct stat& status) {
  return stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace

void note_input(const Path& file) {
  struct stat status {};
  if (is_staged_here(file) || !stat_regular(file, status)) return;
  const std::lock_guard lock(noted_inputs().mutex);
  noted_inputs().files[{status.st_dev, status.st_ino}] = version_in(status);
}

bool is_input(const Path& file) {
  struct stat status {};
  if (!stat_regular(file, status)) return false;
  const std::lock_guard lock(noted_inputs().mutex);
  const auto found = noted_inputs().files.find({status.st_dev, status.st_ino});
  return found != noted_inputs().files.end() && found->second == version_in(status);
}

Pages peek_file(const Path& file) {
  struct stat status {};
  // Merely opening a pipe or a device can disturb it.
  if (!stat_regular(file, status)) return {};
  const Descriptor opened(open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return fstat(opened.get(), &status) == 0 ? Pages(opened, status.st_size, false) : Pages();
}

std::string peek_text(const Path& file) { return std::string(text_of(peek_file(file).bytes())); }

}  // namespace plangate
