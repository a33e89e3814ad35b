// SPDX-License-Identifier: Apache-2.0
#include "gates/report/result.h"

#include <fmt/core.h>

namespace plangate::gates {

void Result::fail(std::string place, const Refusal& refusal) {
  failures.push_back({.place = std::move(place),
                      .message = fmt::format("[{}] {}; {}", name_of(refusal.reason()),
                                             refusal.detail(), refusal.remedy()),
                      .refusal = refusal.reason()});
}

void Result::fail(std::string place, const Mismatch& mismatch) {
  failures.push_back({.place = std::move(place),
                      .message = mismatch.sentence(),
                      .where = mismatch.to_json(),
                      .mismatch = mismatch});
}

std::size_t Result::cases() const {
  std::size_t total = 0;
  for (const auto& [family, row] : coverage) total += row.run;
  return total;
}

std::size_t Result::target_cases() const {
  std::size_t total = 0;
  for (const auto& [family, row] : coverage)
    total += row.tests.value_or(tests) == Tested::kTarget ? row.run : 0;
  return recorded_only ? 0 : total;
}

}  // namespace plangate::gates
