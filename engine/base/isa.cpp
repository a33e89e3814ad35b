// SPDX-License-Identifier: Apache-2.0
#include "engine/base/isa.h"

#include <fmt/core.h>

#include <array>
#include <fstream>

#include "engine/base/refusal.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace plangate {

std::vector<Isa> available_isas() {
  std::vector<Isa> isas{Isa::kScalar};
#if defined(__x86_64__)
  std::array<unsigned, 4> leaf{};
  __get_cpuid(1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      (leaf[2] & bit_F16C) == 0)
    return isas;
  isas.push_back(Isa::kAvx2);
  if (__get_cpuid_count(7, 1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]) != 0 &&
      (leaf[0] & bit_AVXVNNI) != 0)
    isas.push_back(Isa::kAvxVnni);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
    isas.push_back(Isa::kAvx512);
  }
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return isas;
  isas.push_back(Isa::kDotprod);
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) isas.push_back(Isa::kI8mm);
#endif
  return isas;
}

Isa best_isa() { return available_isas().back(); }

void require_isa(Isa isa) {
  std::vector<std::string> choices;
  for (const Isa available : available_isas()) {
    if (available == isa) return;
    choices.push_back(fmt::format("cpu:{}", name_of(available)));
  }
  refuse(Reason::kIsaUnavailable, fmt::format("this processor cannot run {}", name_of(isa)),
         "use --target cpu, or one of " + join(choices));
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos)
      return line.substr(line.find(": ") + 2);
  }
  return "unknown processor";
}

}  // namespace plangate
