// SPDX-License-Identifier: Apache-2.0

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "gates/checks/kernels/families.h"

namespace plangate::gates {
namespace {

constexpr const char* kFamily = "buffers: write, copy and read";
constexpr std::size_t kLargestWindow = 6 << 20;
constexpr std::size_t kRounds = 40;

// Part of a buffer, and what it should hold.
struct Window {
  pg_handle buffer;
  std::size_t start;
  Buffer expected;
};

Buffer noise(std::size_t size, Rng& rng) {
  Buffer bytes(round_up(size, 8));
  for (std::uint64_t& word : elements<std::uint64_t>(bytes)) word = rng.next();
  bytes.resize(size);
  return bytes;
}

}  // namespace

void check_buffers(Target& target, const Options& options, Result& result) {
  if (!target.serves(OpKind::kAttnStep) && !target.serves(OpKind::kGdnStep)) return;
  Rng rng(options.seed);
  const std::size_t limit = target.caps().max_buffer_bytes;
  const std::size_t size =
      std::min(limit, static_cast<std::size_t>(kLargestWindow * std::min(options.budget, 1.0)));
  std::vector<std::size_t> starts{0};
  for (const std::size_t edge : {2 * kGiB, 4 * kGiB}) {
    if (edge + size <= limit) starts.push_back(edge - size / 2);
  }
  const Owned small(target, target.alloc(size));
  const Owned large(target, target.alloc(starts.back() + size));
  std::vector<Window> windows{{small.get(), 0, noise(size, rng)}};
  for (const std::size_t start : starts) windows.push_back({large.get(), start, noise(size, rng)});
  for (const Window& window : windows) target.write(window.buffer, window.start, window.expected);

  for (std::size_t round = 0; round < kRounds; ++round) {
    Window& to = windows[round % windows.size()];
    const Window& from = windows[(round + 1 + rng.below(windows.size() - 1)) % windows.size()];
    const std::size_t count =
        1 + rng.below(std::min(size, rng.pick<std::size_t>({16, 5000, size, size})));
    const std::size_t to_at = rng.below(size - count + 1);
    const std::size_t from_at = rng.below(size - count + 1);
    const bool copies = !rng.one_in(4);
    const Buffer bytes = copies ? Buffer(&from.expected[from_at], &from.expected[from_at] + count)
                                : noise(count, rng);
    copies ? target.copy(to.buffer, to.start + to_at, from.buffer, from.start + from_at, count)
           : target.write(to.buffer, to.start + to_at, bytes);
    std::ranges::copy(bytes, &to.expected[to_at]);

    result.count(kFamily);
    Buffer found(size);
    target.read(to.buffer, to.start, found);
    if (found == to.expected) continue;
    const std::size_t wrong =
        std::mismatch(found.begin(), found.end(), to.expected.begin()).first - found.begin();
    result.fail(fmt::format("buffers: {} of {} bytes to offset {}{}", copies ? "copy" : "write",
                            count, to.start + to_at,
                            copies ? fmt::format(" from offset {}", from.start + from_at) : ""),
                fmt::format("reading back, byte {} is 0x{:02x}, not 0x{:02x}", to.start + wrong,
                            found[wrong], to.expected[wrong]));
    return;
  }
}

}  // namespace plangate::gates
