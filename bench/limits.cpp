// SPDX-License-Identifier: Apache-2.0
#include "bench/limits.h"

#include <algorithm>
#include <cstdint>

#include "engine/base/progress.h"

namespace plangate::bench {
namespace {

constexpr std::size_t kLine = 64;
constexpr std::size_t kMostBytes = std::size_t{1} << 30;
constexpr std::size_t kTaskBytes = 1 << 20;

// One load from each cache line brings in all of it.
template <std::size_t AheadBytes, int Locality>
void stream(const std::uint8_t* from) {
  std::uint64_t sum = 0;
#pragma GCC unroll 8
  for (std::size_t at = 0; at < kTaskBytes; at += kLine) {
    if (AheadBytes != 0) __builtin_prefetch(from + at + AheadBytes, 0, Locality);
    sum += load<std::uint64_t>(from + at);
  }
  asm volatile("" : : "r"(sum));
}

// Gives the products in one round of twelve independent chains.
double dot_round([[maybe_unused]] Isa isa, [[maybe_unused]] std::size_t rounds) {
#if defined(__x86_64__)
#define PLANGATE_CLOBBERS                                                                  \
  "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
      "xmm11", "xmm14", "cc"
  if (isa == Isa::kAvx512) {
    asm volatile(
        "1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\nvpdpbusd %%zmm12, %%zmm13, %%zmm\\r\n.endr\ndec "
        "%0\njnz 1b\nvzeroupper"
        : "+r"(rounds)
        :
        : PLANGATE_CLOBBERS);
    return 12 * 64;
  }
  if (isa == Isa::kAvxVnni) {
    asm volatile(
        "1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\n%{vex%} vpdpbusd %%ymm12, %%ymm13, %%ymm\\r\n.endr\n"
        "dec %0\njnz 1b\nvzeroupper"
        : "+r"(rounds)
        :
        : PLANGATE_CLOBBERS);
    return 12 * 32;
  }
  if (isa == Isa::kAvx2) {
    asm volatile(
        "1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\nvpmaddubsw %%ymm12, %%ymm13, %%ymm14\nvpaddw "
        "%%ymm14, %%ymm\\r, %%ymm\\r\n.endr\ndec %0\njnz 1b\nvzeroupper"
        : "+r"(rounds)
        :
        : PLANGATE_CLOBBERS);
    return 12 * 32;
  }
#undef PLANGATE_CLOBBERS
#endif
  return 0;
}

}  // namespace

double read_limit(Bytes memory, ThreadPool& pool) {
  const std::size_t tasks = std::min(memory.size(), kMostBytes) / kTaskBytes;
  double best = 0;
  for (const auto way : {stream<0, 0>, stream<8192, 2>, stream<4096, 3>}) {
    const Stopwatch clock;
    pool.for_each(tasks, [&](std::size_t task, std::size_t /*thread*/) {
      way(memory.data() + task * kTaskBytes);
    });
    best = std::max(best, static_cast<double>(tasks * kTaskBytes) / clock.seconds());
  }
  return best;
}

double compute_limit(Isa isa, ThreadPool& pool) {
  constexpr std::size_t kRounds = 100'000;
  const std::size_t tasks = 32 * pool.size();
  const double products = dot_round(isa, 1) * static_cast<double>(kRounds * tasks);
  const Stopwatch clock;
  pool.for_each(tasks,
                [&](std::size_t /*task*/, std::size_t /*thread*/) { dot_round(isa, kRounds); });
  return products / clock.seconds();
}

}  // namespace plangate::bench
