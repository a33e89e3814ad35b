// SPDX-License-Identifier: Apache-2.0
#include "engine/base/refusal.h"

#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <utility>

namespace plangate {
namespace {

#define PLANGATE_REASON_ROW(enumerator, name, meaning) \
  ReasonInfo{Reason::enumerator, name, meaning},
constexpr std::array kReasons{PLANGATE_REASONS(PLANGATE_REASON_ROW)};
#undef PLANGATE_REASON_ROW

}  // namespace

std::span<const ReasonInfo> all_reasons() { return kReasons; }

std::string_view name_of(Reason reason) { return kReasons[static_cast<std::size_t>(reason)].name; }

Refusal::Refusal(Reason reason, std::string detail, std::string remedy)
    : reason_(reason),
      detail_(std::move(detail)),
      remedy_(std::move(remedy)),
      headline_(fmt::format("refused [{}]: {}", name_of(reason), detail_)) {}

void refuse(Reason reason, std::string detail, std::string remedy) {
  throw Refusal(reason, std::move(detail), std::move(remedy));
}

}  // namespace plangate
