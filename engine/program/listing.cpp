// SPDX-License-Identifier: Apache-2.0
#include "engine/program/listing.h"

#include <fmt/core.h>

#include <map>
#include <span>
#include <vector>

#include "engine/base/terminal.h"
#include "engine/program/cuts.h"

namespace plangate {
namespace {

std::vector<std::string> names_of_weights(const Instruction& instruction, const Plan& plan) {
  std::vector<std::string> all;
  all.reserve(instruction.weights.size());
  for (const std::size_t weight : instruction.weights) all.push_back(plan.tensors[weight].name);
  return all;
}

std::vector<std::size_t> buffers_of(std::span<const Operand> operands) {
  std::vector<std::size_t> all;
  for (const Operand& operand : operands) all.push_back(operand.buffer);
  return all;
}

}  // namespace

Json to_json(const Program& program, const Plan& plan, const std::vector<Adoption>& next) {
  Json::Array instructions;
  Json::Array segments;
  for (const Routine routine : all_of_enum<Routine>()) {
    for (std::size_t number = 0; const Segment& segment : program.segments(routine)) {
      for (const Instruction& each : program.of(segment)) {
        Json& row = instructions.emplace_back(
            Json::object({{"op", each.op},
                          {"role", each.role},
                          {"executor", each.executor},
                          {"layer", each.layer},
                          {"segment", segments.size()},
                          {"inputs", Json::array(buffers_of(each.inputs))},
                          {"weights", Json::array(names_of_weights(each, plan))},
                          {"outputs", Json::array(buffers_of(each.outputs))}}));
        if (each.group) row["expert"] = *each.group;
      }
      segments.push_back(
          Json::object({{"routine", routine},
                        {"executor", program.instructions[segment.first].executor},
                        {"first", segment.first},
                        {"count", segment.end - segment.first},
                        {"in_program", program.instructions[segment.first].in_program()},
                        {"uploads", Json::array(segment.uploads)},
                        {"downloads", Json::array(segment.downloads)},
                        {"cut", reason_for_cut(program, routine, number++)}}));
    }
  }
  Json::Array buffers;
  for (const BufferSpec& buffer : program.buffers) {
    Json& row = buffers.emplace_back(
        Json::object({{"row_bytes", buffer.row_bytes}, {"area", buffer.area}}));
    if (buffer.first_use > buffer.last_use) continue;
    row["first_use"] = buffer.first_use;
    row["last_use"] = buffer.last_use;
  }
  const auto advice = collect(next, [](const Adoption& each) {
    return Json::object({{"ops", Json::array(each.ops)}, {"removes", each.removes}});
  });
  return Json::object({{"decode_submissions", program.submissions()},
                       {"next", advice},
                       {"instructions", instructions},
                       {"segments", segments},
                       {"buffers", buffers}});
}

std::string format_program(const Program& program, const Plan& plan) {
  std::vector<std::vector<std::string>> table{
      {"routine", "segment", "executor", "layer", "role", "op", "buffers", "weights"}};
  std::size_t number = 0;
  for (const Routine routine : all_of_enum<Routine>()) {
    for (const Segment& segment : program.segments(routine)) {
      for (const Instruction& each : program.of(segment)) {
        const std::string inputs = each.inputs.size() > 4
                                       ? join(buffers_of(std::span(each.inputs).first(3))) + ", ..."
                                       : join(buffers_of(each.inputs));
        table.push_back({std::string(name_of(routine)), std::to_string(number),
                         std::string(name_of(each.executor)),
                         each.layer == kNoLayer ? "-" : std::to_string(each.layer),
                         std::string(name_of(each.role)), std::string(name_of(each.op)),
                         each.outputs.empty()
                             ? "-"
                             : fmt::format("{}{}-> {}", inputs, inputs.empty() ? "" : " ",
                                           join(buffers_of(each.outputs))),
                         join(names_of_weights(each, plan))});
      }
      ++number;
    }
  }
  return format_table(table);
}

std::string format_cuts(const Program& program, const std::vector<Adoption>& next) {
  std::map<std::string, std::size_t> cuts;
  for (std::size_t i = 1; i < program.segments(Routine::kLayers).size(); ++i)
    ++cuts[reason_for_cut(program, Routine::kLayers, i)];
  std::string text;
  for (const auto& [reason, count] : cuts)
    text += fmt::format("{:>5} x  a cut, since {}\n", count, reason);
  if (!next.empty())
    text += fmt::format("Next, support {} in programs: that removes {} of them.\n",
                        join(next.front().ops, next.front().ops.size() == 2 ? " and " : ", "),
                        next.front().removes);
  return text;
}

}  // namespace plangate
