// SPDX-License-Identifier: Apache-2.0
#include "engine/base/pages.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "engine/base/refusal.h"

namespace plangate {
namespace {

std::uint8_t* map(std::size_t bytes, int protection, int flags, int fd) {
  if (bytes == 0) return nullptr;
  void* memory = mmap(nullptr, bytes, protection, flags, fd, 0);
  if (memory == MAP_FAILED) {
    refuse(Reason::kOutOfMemory,
           fmt::format("cannot map {} bytes: {}", bytes, std::strerror(errno)),
           "use a shorter context or a smaller model, or raise the process's memory limit");
  }
  return static_cast<std::uint8_t*>(memory);
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Pages::Pages(std::size_t bytes)
    : data_(map(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1)),
      size_(bytes) {}

Pages::Pages(const Descriptor& file, std::size_t bytes, bool writable)
    : data_(map(bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file.get())),
      size_(bytes) {}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Pages::prefer_huge_pages() const {
  if (data_ != nullptr) madvise(data_, size_, MADV_HUGEPAGE);
}

}  // namespace plangate
