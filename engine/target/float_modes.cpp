// SPDX-License-Identifier: Apache-2.0
#include "engine/target/float_modes.h"

#include <fmt/core.h>

#include <cfenv>

#include "engine/base/refusal.h"

namespace plangate {
namespace {

// <cfenv> sees neither the flushing of subnormals nor, on x86, SSE's own rounding direction.
#if defined(__x86_64__)
std::uint64_t read_modes() {
  constexpr std::uint32_t kExceptionFlags = 0x3f;
  std::uint32_t sse = 0;
  std::uint16_t x87 = 0;
  asm volatile("stmxcsr %0; fnstcw %1" : "=m"(sse), "=m"(x87) : : "memory");
  return std::uint64_t{x87} << 32 | (sse & ~kExceptionFlags);
}
void write_modes(std::uint64_t bits) {
  const auto sse = static_cast<std::uint32_t>(bits);
  const auto x87 = static_cast<std::uint16_t>(bits >> 32);
  asm volatile("ldmxcsr %0; fnclex; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
}
#elif defined(__aarch64__)
std::uint64_t read_modes() {
  std::uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits) : : "memory");
  return bits;
}
void write_modes(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
std::uint64_t read_modes() { return std::fegetround(); }
void write_modes(std::uint64_t bits) { std::fesetround(static_cast<int>(bits)); }
#endif

}  // namespace

FloatModes::FloatModes() : bits_(read_modes()) {}

bool FloatModes::restore() const {
  const bool changed = read_modes() != bits_;
  if (changed) write_modes(bits_);
  return changed;
}

void FloatModes::refuse_change(std::string_view target, std::string_view call) {
  refuse(Reason::kTargetFloatMode,
         fmt::format("target {} left its caller's rounding, flushing of subnormals or traps "
                     "changed after {}",
                     target, call),
         "put the modes back before returning, and link no library with -ffast-math, which sets "
         "them when it loads");
}

}  // namespace plangate
