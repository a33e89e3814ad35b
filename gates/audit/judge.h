// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <optional>

#include "gates/audit/solution.h"
#include "gates/report/result.h"

namespace plangate::gates::audit {

// What is wrong with an answer that the kernel supports. The failure's place is left to the caller.
[[nodiscard]] std::optional<Failure> judge(const Spec& spec, const Question& question,
                                           const Solution& solution, const Answer& answer);

// A case that zeros would pass proves nothing.
[[nodiscard]] bool is_telling(const Solution& solution);

}  // namespace plangate::gates::audit
