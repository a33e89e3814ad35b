// SPDX-License-Identifier: Apache-2.0
// What this machine can do at most, measured beside each figure.
#pragma once

#include <cstddef>

#include "engine/base/isa.h"
#include "engine/base/numbers.h"
#include "engine/base/thread_pool.h"

namespace plangate::bench {

// Memory smaller than this may sit in a cache, and says nothing of the read limit.
inline constexpr std::size_t kLeastBytesForReadLimit = 256 << 20;

// Bytes a second: the best of several ways of streaming through the memory.
[[nodiscard]] double read_limit(Bytes memory, ThreadPool& pool);
// int8 multiply-adds a second, in registers, with the instruction set's dot product. 0 for scalar.
[[nodiscard]] double compute_limit(Isa isa, ThreadPool& pool);

}  // namespace plangate::bench
