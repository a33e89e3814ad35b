// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/segments.h"

#include <algorithm>
#include <utility>

namespace plangate {

PreparedSegments::PreparedSegments(Target& target, const Weights& weights,
                                   std::span<const Program> programs, std::size_t max_rows,
                                   const std::vector<std::uint8_t>& tables)
    : target_(target), weights_(weights), max_rows_(max_rows), tables_(tables) {
  for (const Program& program : programs) {
    row_bytes_.resize(std::max(row_bytes_.size(), program.areas.size()));
    for (const Instruction& each : program.instructions) {
      if (!each.in_program()) continue;
      for (const auto* operands : {&each.inputs, &each.outputs}) {
        for (const Operand& operand : *operands) {
          const BufferSpec& spec = program.buffers[operand.buffer];
          row_bytes_[spec.area] = std::max(row_bytes_[spec.area], spec.bytes_for(1));
        }
      }
    }
  }
}

pg_handle PreparedSegments::buffer(std::size_t area) {
  if (const auto found = buffers_.find(area); found != buffers_.end()) return found->second.get();
  Owned made(target_,
             target_.alloc(area == kTableBuffer ? tables_.size() : max_rows_ * row_bytes_[area]));
  if (area == kTableBuffer) target_.write(made.get(), 0, tables_);
  return buffers_.emplace(area, std::move(made)).first->second.get();
}

pg_handle PreparedSegments::prepared(std::span<const pg_instruction> segment) {
  if (const auto found = prepared_.find(segment.data()); found != prepared_.end())
    return found->second;
  std::vector<pg_instruction> own(segment.begin(), segment.end());
  for (pg_instruction& each : own) {
    for_each_operand(each, [&](pg_operand& operand) { operand.buffer = buffer(operand.buffer); });
    for (pg_weight& weight : std::span(each.weights, each.weight_count))
      weight.handle = weights_.handle(weight.handle, Executor::kTarget);
  }
  const pg_handle handle = target_.prepare(
      {own.data(), static_cast<std::uint32_t>(own.size()), static_cast<std::uint32_t>(max_rows_)});
  return prepared_[segment.data()] = handle;
}

void PreparedSegments::discard_all() {
  for (const auto& [segment, handle] : std::exchange(prepared_, {})) target_.discard(handle);
}

}  // namespace plangate
