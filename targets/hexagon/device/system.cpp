// SPDX-License-Identifier: Apache-2.0
#include "targets/hexagon/device/system.h"

namespace hexagon {
namespace {

enum Call {
  kOpenAt = 56,
  kClose,
  kSeek = 62,
  kRead,
  kWrite,
  kExit = 94,
  kPrctl = 167,
  kUnmap = 215,
  kMap = 222
};
constexpr int kInterrupted = -4;
constexpr size_t kLargestArena = 1U << 30;

using Words = int32_t __attribute__((vector_size(128)));
// A packed struct, as an alias drops `aligned(1)`, and an aligned store rounds its address down.
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Words words;
};

int system_call(Call number, uintptr_t a, uintptr_t b = 0, uintptr_t c = 0, uintptr_t d = 0,
                uintptr_t e = 0, uintptr_t f = 0) {
  register int r6 asm("r6") = number;
  register uintptr_t r0 asm("r0") = a;
  register uintptr_t r1 asm("r1") = b;
  register uintptr_t r2 asm("r2") = c;
  register uintptr_t r3 asm("r3") = d;
  register uintptr_t r4 asm("r4") = e;
  register uintptr_t r5 asm("r5") = f;
  asm volatile("trap0(#1)"
               : "+r"(r0)
               : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6)
               : "memory");
  return static_cast<int>(r0);
}

uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

bool transfer(Call call, int file, uintptr_t at, size_t bytes) {
  while (bytes > 0) {
    const int count = system_call(call, file, at, least(bytes, 1U << 30));
    if (count == kInterrupted) continue;
    if (count <= 0) return false;
    at += count;
    bytes -= count;
  }
  return true;
}

uint8_t* mapped(int result) {
  return result < 0 && result > -4096 ? nullptr : reinterpret_cast<uint8_t*>(result);
}

}  // namespace

void exit_with(int status) {
  while (true) system_call(kExit, status);
}

void die(const char* message) {
  for (const char* part = message; *part != '\0'; ++part) transfer(kWrite, 2, address(part), 1);
  transfer(kWrite, 2, address("\n"), 1);
  exit_with(2);
}

void end_with_parent() { system_call(kPrctl, 1 /* PR_SET_PDEATHSIG */, 9 /* SIGKILL */); }

bool read_all(int file, void* to, size_t bytes) {
  return transfer(kRead, file, address(to), bytes);
}

void write_all(int file, const void* from, size_t bytes) {
  if (!transfer(kWrite, file, address(from), bytes)) exit_with(2);
}

int open_file(const char* path) { return system_call(kOpenAt, -100 /* AT_FDCWD */, address(path)); }

void close_file(int file) { system_call(kClose, file); }

bool seek(int file, uint64_t offset) {
  uint64_t reached = 0;
  return system_call(kSeek, file, offset >> 32, offset, address(&reached)) == 0 &&
         reached == offset;
}

uint8_t* map_pages(size_t bytes) {
  return mapped(
      system_call(kMap, 0, bytes, 3 /* read, write */, 0x22 /* private, anonymous */, -1));
}

uint8_t* map_file(int file, uint32_t offset, size_t bytes) {
  return mapped(system_call(kMap, 0, bytes, 1 /* read */, 1 /* shared */, file, offset / 4096));
}

void unmap(void* pages, size_t bytes) { system_call(kUnmap, address(pages), bytes); }

uint8_t* Arena::reserve(uint64_t bytes, size_t kept) {
  if (data_ != nullptr && bytes <= size_) return data_;
  if (bytes > kLargestArena) return nullptr;
  const size_t size = round_up(bytes + bytes / 2 + 1, kPageBytes);
  uint8_t* larger = map_pages(size);
  if (larger == nullptr) return nullptr;
  memcpy(larger, data_, kept);
  if (data_ != nullptr) unmap(data_, size_);
  size_ = size;
  return data_ = larger;
}

}  // namespace hexagon

// What the compiler calls by itself.
extern "C" {

void* memcpy(void* to, const void* from, size_t bytes) {
  auto* out = static_cast<uint8_t*>(to);
  const auto* in = static_cast<const uint8_t*>(from);
  size_t at = 0;
  for (; at + 128 <= bytes; at += 128)
    reinterpret_cast<hexagon::Unaligned*>(out + at)->words =
        reinterpret_cast<const hexagon::Unaligned*>(in + at)->words;
  for (; at < bytes; ++at) out[at] = in[at];
  return to;
}

void* memset(void* to, int value, size_t bytes) {
  auto* out = static_cast<uint8_t*>(to);
  const hexagon::Words filled =
      hexagon::Words{} + static_cast<int32_t>((value & 0xff) * 0x01010101U);
  size_t at = 0;
  for (; at + 128 <= bytes; at += 128)
    reinterpret_cast<hexagon::Unaligned*>(out + at)->words = filled;
  for (; at < bytes; ++at) out[at] = value;
  return to;
}

void* __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void* to, const void* from,
                                                            size_t bytes) {
  return memcpy(to, from, bytes);
}

uint32_t __hexagon_udivsi3(uint32_t dividend, uint32_t divisor) {
  uint32_t quotient = 0;
  for (int bit = 31 - __builtin_clz(dividend | 1); bit >= 0; --bit) {
    if ((dividend >> bit) < divisor) continue;
    dividend -= divisor << bit;
    quotient |= 1U << bit;
  }
  return quotient;
}

uint32_t __hexagon_umodsi3(uint32_t dividend, uint32_t divisor) {
  return dividend - __hexagon_udivsi3(dividend, divisor) * divisor;
}

}  // extern "C"
