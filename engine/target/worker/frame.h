// SPDX-License-Identifier: Apache-2.0
// What precedes each message of the worker protocol. Freestanding, so that a device can include it.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace plangate::wire {

inline constexpr uint32_t kMagic = 0x31574750;  // "PGW1"
inline constexpr size_t kSharedBytes = 64 << 20;

// The high half of `open`'s token, from a plangate that can send programs. Any older worker takes
// it as it would any other token.
inline constexpr uint32_t kOffersPrograms = 0x31504750;  // "PGP1"

enum Type : uint32_t {
  kDone,
  kRefused,
  kOpen,
  kLoad,
  kRelease,
  kAlloc,
  kRead,
  kWrite,
  kCopy,
  kSubmit,
  kSupports,
  kPrepare,
  kExecute,
  kDiscard
};

struct Header {
  uint32_t magic;
  uint32_t type;
  uint32_t serial;  // A reply repeats its request's.
  uint32_t shared;  // 1: the payload is at the start of the shared memory, not on the pipe.
  uint64_t length;
};

}  // namespace plangate::wire
