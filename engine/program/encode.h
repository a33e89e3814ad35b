// SPDX-License-Identifier: Apache-2.0
// Instructions as plangate_program.h has them.
#pragma once

#include <cstdint>

#include "engine/include/plangate/plangate_program.h"
#include "engine/program/program.h"

namespace plangate {

// An operand's buffer is the number of its area, and a weight's handle is its index in the plan.
// Any table is at offset 0 of kTableBuffer.
[[nodiscard]] pg_instruction encode(const Plan& plan, const Program& program,
                                    const Instruction& instruction);

[[nodiscard]] pg_weight describe_weight(const Layout& layout, pg_handle handle);
[[nodiscard]] Layout layout_of(const pg_weight& weight);

[[nodiscard]] inline OpKind kind_of(const pg_instruction& instruction) {
  return static_cast<OpKind>(instruction.op);
}
[[nodiscard]] inline InputFormat input_format(const pg_instruction& instruction) {
  return {static_cast<InputScheme>(instruction.scheme), instruction.constant,
          instruction.zero_point};
}

}  // namespace plangate
