// SPDX-License-Identifier: Apache-2.0
#include "engine/program/listing.h"

#include <fmt/core.h>

#include <span>
#include <vector>

#include "engine/base/terminal.h"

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

Json to_json(const Program& program, const Plan& plan) {
  Json::Array instructions;
  Json::Array segments;
  for (const Routine routine : all_of_enum<Routine>()) {
    for (const Segment& segment : program.segments(routine)) {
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
      segments.push_back(Json::object({{"routine", routine},
                                       {"executor", program.instructions[segment.first].executor},
                                       {"first", segment.first},
                                       {"count", segment.end - segment.first}}));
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
  return Json::object({{"decode_submissions", program.submissions()},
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

}  // namespace plangate
