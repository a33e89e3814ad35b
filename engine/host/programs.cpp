// SPDX-License-Identifier: Apache-2.0
#include "engine/host/programs.h"

namespace plangate {

pg_handle HostPrograms::prepare(const pg_segment& segment) {
  segments_[++last_prepared_].assign(segment.instructions, segment.instructions + segment.count);
  return last_prepared_;
}

void HostPrograms::execute(pg_handle prepared, const pg_arguments& arguments,
                           std::span<pg_receipt> receipts) {
  const std::vector<pg_instruction>& segment = segments_.at(prepared);
  ops_.begin_pass();
  for_each_step(segment.size(), arguments, transfers_by(*this), [&](std::size_t at) {
    if (rows_of(segment[at], arguments) != 0)
      receipts[at] = run_instruction(segment[at], arguments);
  });
}

pg_receipt HostPrograms::run_instruction(const pg_instruction& instruction,
                                         const pg_arguments& arguments) {
  Bound bound(instruction, arguments, [this](const OperandRange& range) {
    return address(range.buffer, range.offset, range.bytes());
  });
  if (!is_step(instruction) && !reads_codes(instruction)) {
    for (std::size_t i = 0; i < instruction.weight_count; ++i)
      bound.weights[i] = &tensor(instruction.weights[i].handle);
    ops_.run(bound);
    return {};
  }
  launches_.clear();
  add_launches(bound, launches_);
  pg_receipt receipt{};
  for (const pg_op& op : launches_) receipt = launch(op);
  return receipt;
}

}  // namespace plangate
