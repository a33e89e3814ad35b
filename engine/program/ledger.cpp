// SPDX-License-Identifier: Apache-2.0
#include "engine/program/ledger.h"

namespace plangate {

void Ledger::add(const Plan& plan, const Instruction& instruction, Component pass, std::size_t rows,
                 pg_receipt receipt) {
  if (!facts_of(instruction.op).is_launch) {
    host_rows[{instruction.role, instruction.op}] += rows;
    return;
  }
  entries[{label_of(plan, pass, instruction, rows), instruction.role, instruction.op,
           receipt.fell_back != 0 ? Executor::kHost : instruction.executor}] +=
      {1, rows, weight_bytes(plan, instruction), receipt.kernel_rows};
}

}  // namespace plangate
