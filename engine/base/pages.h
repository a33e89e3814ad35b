// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "engine/base/numbers.h"

namespace plangate {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

// Owns mapped memory.
class Pages {
 public:
  Pages() = default;
  // Zeros that cost no memory until they are touched.
  explicit Pages(std::size_t bytes);
  // The start of a file, shared with whoever else maps it.
  Pages(const Descriptor& file, std::size_t bytes, bool writable);
  Pages(Pages&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  [[nodiscard]] std::uint8_t* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] Bytes bytes() const { return {data_, size_}; }

  // Asks for 2 MiB pages, which spare a stream of reads most of its address translations.
  void prefer_huge_pages() const;

 private:
  std::uint8_t* data_ = nullptr;
  std::size_t size_ = 0;
};

// Page-aligned working memory that only grows, so that a steady loop allocates nothing.
template <class T>
class Scratch {
 public:
  // Growing loses the contents.
  T* reserve(std::size_t count) {
    if (count * sizeof(T) > pages_.size())
      pages_ = Pages(std::max(count * sizeof(T), 2 * pages_.size()));
    return data();
  }
  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(pages_.data()); }

 private:
  Pages pages_;
};

}  // namespace plangate
