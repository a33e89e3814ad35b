// SPDX-License-Identifier: Apache-2.0
// A program, for people and for scripts.
#pragma once

#include <string>

#include "engine/program/cuts.h"

namespace plangate {

// `instructions`, `segments`, `buffers` and `decode_submissions`, as docs/plan.md describes them.
[[nodiscard]] Json to_json(const Program& program, const Plan& plan,
                           const std::vector<Adoption>& next = {});
// A table with a line for each instruction.
[[nodiscard]] std::string format_program(const Program& program, const Plan& plan);
// Why a token's segments are cut, and what a target's author should support next.
[[nodiscard]] std::string format_cuts(const Program& program, const std::vector<Adoption>& next);

}  // namespace plangate
