// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "engine/target/target.h"

namespace plangate {

// In bytes. It is always 0 without glibc, and under a sanitizer's own allocator.
[[nodiscard]] std::size_t heap_in_use();

// Refuses, as `target-leak`, a target under which the heap grows in each of 16 windows of
// submissions in a row, while it holds no more tensors or buffers. A cache fills up, and a growing
// array pauses, so neither looks like that. It is for a worker, where nothing else allocates.
[[nodiscard]] std::unique_ptr<Target> with_leak_watch(
    std::unique_ptr<Target> target, std::size_t window = 2048,
    std::function<std::size_t()> heap = heap_in_use);

}  // namespace plangate
