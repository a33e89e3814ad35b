// SPDX-License-Identifier: Apache-2.0
#include "engine/program/schedule.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>

namespace plangate {
namespace {

// A submission's buffers all live through the whole of it.
void find_lifetimes(Program& program) {
  for (BufferSpec& buffer : program.buffers) buffer.first_use = program.instructions.size();
  for (const std::vector<Segment>& routine : program.routines) {
    for (const Segment& segment : routine) {
      for (std::size_t at = segment.first; at < segment.end; ++at) {
        const Instruction& instruction = program.instructions[at];
        const Segment during = instruction.is_submitted() ? segment : Segment{at, at + 1};
        for (const auto* operands : {&instruction.inputs, &instruction.outputs}) {
          for (const Operand& operand : *operands) {
            BufferSpec& buffer = program.buffers[operand.buffer];
            buffer.first_use = std::min(buffer.first_use, during.first);
            buffer.last_use = std::max(buffer.last_use, during.end - 1);
          }
        }
      }
    }
  }
}

}  // namespace

std::vector<Segment> cut_into_segments(const Program& program, Segment whole,
                                       std::size_t layer_block) {
  const auto continues = [&](const Instruction& last, const Instruction& next) {
    if (!last.is_submitted() && !next.is_submitted()) return true;
    return last.executor == next.executor && last.op == next.op && last.role == next.role &&
           last.layer / layer_block == next.layer / layer_block;
  };
  std::vector<Segment> segments;
  for (std::size_t at = whole.first; at < whole.end; ++at) {
    if (segments.empty() || !continues(program.instructions[at - 1], program.instructions[at]))
      segments.push_back({at});
    segments.back().end = at + 1;
  }
  return segments;
}

// Each buffer takes the smallest vacant area that holds it, or else widens the largest.
void place_buffers(Program& program) {
  find_lifetimes(program);
  std::vector<std::size_t> order(program.buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin() + kFixedBuffers, order.end(), [&](std::size_t a, std::size_t b) {
    return program.buffers[a].first_use < program.buffers[b].first_use;
  });
  std::multimap<std::size_t, std::size_t> vacant;  // Areas, by their size.
  std::multimap<std::size_t, std::size_t> taken;   // And by their buffer's last use.
  for (const std::size_t id : order) {
    BufferSpec& buffer = program.buffers[id];
    for (; !taken.empty() && taken.begin()->first < buffer.first_use; taken.erase(taken.begin()))
      vacant.emplace(program.areas[taken.begin()->second], taken.begin()->second);
    const std::size_t bytes = buffer.row_bytes * std::max<std::size_t>(buffer.groups_of_a_row, 1);
    if (vacant.empty()) {
      buffer.area = program.areas.size();
      program.areas.push_back(0);
    } else {
      const auto fit = vacant.lower_bound(bytes);
      buffer.area = vacant.extract(fit != vacant.end() ? fit : std::prev(fit)).mapped();
    }
    program.areas[buffer.area] = std::max(program.areas[buffer.area], bytes);
    if (id >= kFixedBuffers) taken.emplace(buffer.last_use, buffer.area);
  }
}

}  // namespace plangate
