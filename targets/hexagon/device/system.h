// SPDX-License-Identifier: Apache-2.0
// All that the worker needs of Linux. It has no C library.
#pragma once

#include <stddef.h>
#include <stdint.h>

extern "C" {
void* memcpy(void* to, const void* from, size_t bytes);
void* memset(void* to, int value, size_t bytes);
}

namespace hexagon {

constexpr size_t kPageBytes = 65536;

constexpr size_t least(size_t a, size_t b) { return a < b ? a : b; }
constexpr size_t round_up(size_t n, size_t power_of_two) {
  return (n + power_of_two - 1) & -power_of_two;
}

[[noreturn]] void exit_with(int status);
// Writes the message to standard error.
[[noreturn]] void die(const char* message);
void end_with_parent();

// False if the file ends first.
bool read_all(int file, void* to, size_t bytes);
void write_all(int file, const void* from, size_t bytes);
// Negative on failure.
int open_file(const char* path);
void close_file(int file);
bool seek(int file, uint64_t offset);

// These give null on failure. Fresh pages are zeros.
uint8_t* map_pages(size_t bytes);
// Read-only. `offset` is a multiple of the page.
uint8_t* map_file(int file, uint32_t offset, size_t bytes);
void unmap(void* pages, size_t bytes);

// Memory that only grows.
class Arena {
 public:
  // Keeps the first `kept` bytes. Null, with nothing changed, if there is no room.
  uint8_t* reserve(uint64_t bytes, size_t kept = 0);
  [[nodiscard]] uint8_t* data() const { return data_; }

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace hexagon
