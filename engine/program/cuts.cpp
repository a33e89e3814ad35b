// SPDX-License-Identifier: Apache-2.0
#include "engine/program/cuts.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace plangate {
namespace {

std::string why_outside(const Instruction& instruction) {
  const std::string_view op = name_of(instruction.op);
  switch (instruction.placing) {
    case Placing::kRouting:
      return "the host chooses the experts";
    case Placing::kByPlan:
      return fmt::format(
          "the plan runs {} {}", op,
          instruction.executor == Executor::kHost ? "on the host" : "as a single step");
    case Placing::kTooLarge:
      return fmt::format("an operand of {} is over the target's max_buffer_bytes", op);
    default:
      return fmt::format("the target does not support {} in a program", op);
  }
}

}  // namespace

std::string reason_for_cut(const Program& program, Routine routine, std::size_t segment) {
  if (segment == 0) return "";
  const std::size_t first = program.segments(routine)[segment].first;
  const Instruction& last = program.instructions[first - 1];
  const Instruction& next = program.instructions[first];
  if (last.in_program() && next.in_program())
    return "the target cannot hold all the weights at once";
  return why_outside(
      next.in_program() || (last.executor == Executor::kHost && !next.is_on_host()) ? last : next);
}

std::vector<Adoption> adoptions(
    const Program& program,
    const std::function<std::size_t(const std::set<OpKind>&)>& submissions_with) {
  // Two submissions become one once the target supports the ops of both, and all that lies between.
  std::set<std::set<OpKind>> gaps;
  std::optional<std::vector<const Instruction*>> since_last;
  for (const Segment& segment : program.segments(Routine::kLayers)) {
    std::vector<const Instruction*> own;
    for (const Instruction& each : program.of(segment)) {
      if (!each.in_program()) own.push_back(&each);
    }
    if (since_last) since_last->insert(since_last->end(), own.begin(), own.end());
    if (program.instructions[segment.first].is_on_host()) continue;
    if (since_last && !since_last->empty() &&
        std::ranges::all_of(*since_last, [](const Instruction* each) {
          return each->placing == Placing::kUnsupported;
        })) {
      const std::vector<OpKind> ops = collect(*since_last, &Instruction::op);
      gaps.emplace(ops.begin(), ops.end());
    }
    since_last = own;
  }
  std::set<OpKind> every;
  for (const std::set<OpKind>& gap : gaps) every.insert(gap.begin(), gap.end());
  if (!every.empty()) gaps.insert(every);
  std::vector<Adoption> all;
  for (const std::set<OpKind>& gap : gaps) {
    if (const std::size_t left = submissions_with(gap); left < program.submissions())
      all.push_back({gap, program.submissions() - left});
  }
  std::stable_sort(all.begin(), all.end(), [](const Adoption& a, const Adoption& b) {
    return a.removes * b.ops.size() > b.removes * a.ops.size();
  });
  return all;
}

}  // namespace plangate
