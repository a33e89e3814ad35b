// SPDX-License-Identifier: Apache-2.0
#include "engine/program/schedule.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>

namespace plangate {
namespace {

// The buffers of a submission of single steps all live through the whole of it.
void find_lifetimes(Program& program) {
  for (BufferSpec& buffer : program.buffers) buffer.first_use = program.instructions.size();
  for (const std::vector<Segment>& routine : program.routines) {
    for (const Segment& segment : routine) {
      for (std::size_t at = segment.first; at < segment.end; ++at) {
        const Instruction& instruction = program.instructions[at];
        const Segment during = instruction.is_single_step() ? Segment{segment.first, segment.end}
                                                            : Segment{at, at + 1};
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

std::vector<Segment> cut_into_segments(const Program& program, std::size_t first,
                                       std::size_t layer_block, bool streams) {
  const auto block_of = [&](const Instruction& each) {
    return each.layer == kNoLayer ? ~std::size_t{0} : each.layer / layer_block;
  };
  const auto continues = [&](const Instruction& last, const Instruction& next) {
    if (last.in_program() || next.in_program())
      return last.in_program() && next.in_program() &&
             (!streams || block_of(last) == block_of(next));
    if (!last.is_single_step() && !next.is_single_step()) return true;
    return last.executor == next.executor && last.op == next.op && last.role == next.role &&
           block_of(last) == block_of(next);
  };
  std::vector<Segment> segments;
  for (std::size_t at = first; at < program.instructions.size(); ++at) {
    if (segments.empty() || !continues(program.instructions[at - 1], program.instructions[at]))
      segments.push_back({at});
    segments.back().end = at + 1;
  }
  return segments;
}

void plan_transfers(const Program& program, std::span<Segment> routine,
                    std::span<const std::size_t> results) {
  // Where a buffer's latest values are.
  struct Whereabouts {
    bool on_host = false;
    bool on_target = false;
    Segment* writer = nullptr;
  };
  std::vector<Whereabouts> places(program.buffers.size());
  places[kHiddenBuffer].on_host = true;
  // A null reader is the host, which also holds the operands of single steps.
  const auto read = [&](std::size_t buffer, Segment* reader) {
    Whereabouts& place = places[buffer];
    if (place.on_host == place.on_target || place.on_target == (reader != nullptr)) return;
    (reader != nullptr ? reader->uploads : place.writer->downloads).push_back(buffer);
    place.on_host = place.on_target = true;
  };
  for (Segment& segment : routine) {
    Segment* side = program.instructions[segment.first].in_program() ? &segment : nullptr;
    for (const Instruction& each : program.of(segment)) {
      for (const Operand& input : each.inputs) read(input.buffer, side);
      for (const Operand& output : each.outputs) {
        // Other groups, or the other plane, have written the rest of it.
        if (each.group || each.attributes.plane != 0) read(output.buffer, side);
        places[output.buffer] = {side == nullptr, side != nullptr, side};
      }
    }
  }
  for (const std::size_t buffer : results) read(buffer, nullptr);
  if (const Whereabouts& logits = places[kLogitsBuffer]; logits.on_target && !logits.on_host)
    logits.writer->holds_logits = true;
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
    const std::size_t bytes = buffer.bytes_for(1);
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
