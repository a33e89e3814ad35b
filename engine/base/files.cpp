// SPDX-License-Identifier: Apache-2.0
#include "engine/base/files.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <system_error>

#include "engine/base/inputs.h"

namespace plangate {
namespace {

[[noreturn]] void refuse_unreadable(const Path& path, std::string_view why) {
  refuse(Reason::kFileUnreadable, fmt::format("cannot read {}: {}", path.string(), why),
         "give the path of a file that you may read");
}

Descriptor open_for_reading(const Path& path, int flags) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  if (file.get() >= 0) {
    note_input(path);
    return file;
  }
  if (errno != ENOENT) refuse_unreadable(path, std::strerror(errno));
  std::error_code ignored;
  const bool link = std::filesystem::is_symlink(path, ignored);
  refuse(Reason::kFileMissing,
         fmt::format("{} {}", path.string(),
                     link ? "is a link to a file that does not exist" : "does not exist"),
         "check the path, or get the file again");
}

}  // namespace

MappedFile::MappedFile(const Path& path) : path_(path), file_(open_for_reading(path, O_NONBLOCK)) {
  struct stat status {};
  if (fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode))
    refuse_unreadable(path, "it is not a regular file");
  pages_ = Pages(file_, status.st_size, false);
}

Bytes MappedFile::slice(std::size_t offset, std::size_t size, std::string_view what) const {
  const std::size_t found = pages_.size();
  if (offset > found || size > found - offset) {
    const std::size_t needed = offset + std::min(size, ~offset);
    refuse(Reason::kFileTruncated,
           fmt::format("{} is cut short: {} bytes are needed for {}, and {} were found",
                       path_.string(), needed, what, found),
           "download or copy the file again");
  }
  return bytes().subspan(offset, size);
}

void MappedFile::refuse_stand_ins() const {
  if (bytes().empty()) {
    refuse(Reason::kFileEmpty, fmt::format("{} is empty", path_.string()),
           "download or copy the file again");
  }
  std::string start(text_of(bytes()).substr(0, 256));
  if (start.starts_with("version https://git-lfs")) {
    refuse(Reason::kLfsPointer,
           fmt::format("{} is a git-lfs pointer, not the file that it points to", path_.string()),
           "run `git lfs pull` in that repository");
  }
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  for (char& c : start) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const std::string_view opening : {"<!doctype", "<html", "<head", "<?xml", "<body"}) {
    if (start.starts_with(opening)) {
      refuse(Reason::kWebPage,
             fmt::format("{} is an HTML web page, not a model file", path_.string()),
             "download the file itself: on Hugging Face its address has /resolve/, not /blob/");
    }
  }
}

void MappedFile::release_pages() const { madvise(pages_.data(), pages_.size(), MADV_DONTNEED); }

std::string read_file(const Path& path) {
  const Descriptor file = open_for_reading(path, 0);
  std::string text;
  std::array<char, 65536> buffer{};
  while (const ssize_t count = read(file.get(), buffer.data(), buffer.size())) {
    if (count > 0) {
      text.append(buffer.data(), count);
    } else if (errno != EINTR) {
      refuse_unreadable(path, std::strerror(errno));
    }
  }
  return text;
}

Json read_json(const Path& path) {
  const MappedFile file(path);
  file.refuse_stand_ins();
  return Json::parse(text_of(file.bytes()), path.string());
}

bool is_present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) || std::filesystem::is_symlink(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

bool is_occupied(const Path& path) {
  return is_folder(path) ? !list_folder(path).empty() : is_present(path);
}

std::vector<Path> list_folder(const Path& folder) {
  std::vector<Path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

Path beside_this_program(std::string_view name) {
  std::error_code ignored;
  // The shared library is in lib, and the programs that it needs in bin beside that.
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&user_cache_home), &own) != 0 &&
      Path(own.dli_fname).filename().string().starts_with("libplangate.so"))
    return std::filesystem::canonical(own.dli_fname, ignored).parent_path().parent_path() / "bin" /
           name;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

Path user_cache_home() {
  if (const auto cache = environment("XDG_CACHE_HOME")) return *cache;
  if (const auto home = environment("HOME")) return Path(*home) / ".cache";
  return std::filesystem::temp_directory_path() / fmt::format("cache-{}", getuid());
}

}  // namespace plangate
