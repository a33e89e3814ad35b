// SPDX-License-Identifier: Apache-2.0
#include "engine/program/ledger.h"

namespace plangate {

void Ledger::add(const Plan& plan, const Instruction& instruction, Component pass, std::size_t rows,
                 pg_receipt receipt) {
  const Executor executor = receipt.fell_back != 0 ? Executor::kHost : instruction.executor;
  if (!facts_of(instruction.op).is_launch) {
    other_rows[{instruction.role, instruction.op, executor}] += rows;
    return;
  }
  entries[{label_of(plan, pass, instruction, rows), instruction.role, instruction.op, executor}] +=
      {1, rows, weight_bytes(plan, instruction),
       receipt.kernel_rows == 0 && !instruction.is_single_step() ? rows : receipt.kernel_rows};
}

}  // namespace plangate
