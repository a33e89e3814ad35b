// SPDX-License-Identifier: Apache-2.0
#include "engine/program/builder.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <utility>

#include "engine/container/container.h"
#include "engine/contract/contract.h"
#include "engine/plan/tensor_table.h"
#include "engine/program/encode.h"
#include "engine/program/schedule.h"

namespace plangate {

ProgramBuilder::ProgramBuilder(const Plan& plan, Phase phase, const Reach& reach)
    : plan_(plan), reach_(reach) {
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    const std::string_view name = plan.tensors[i].name;
    if (!name.starts_with(kTwinPrefix)) {
      weights_[name] = i;
    } else if (phase == Phase::kPrompt) {
      weights_[name.substr(kTwinPrefix.size())] = i;
    }
  }
  for (const LayerPlan& layer : plan.layers) {
    for (const Fusion& launch : layer.launches) launches_[launch.tensors.front()] = &launch;
  }
  const ModelConfig& model = plan.model;
  for (const std::size_t cols :
       {model.hidden, model.hidden, model.vocabulary, std::size_t{1}, std::size_t{0}})
    static_cast<void>(floats(cols));
  program.buffers[kLogitsBuffer].of_head = program.buffers[kBestBuffer].of_head = true;
}

void ProgramBuilder::enter(Place place) {
  place_ = std::move(place);
  shared_in_use_ = 0;
}

Operand ProgramBuilder::floats(std::size_t cols) { return buffer(cols, cols * sizeof(float)); }

Operand ProgramBuilder::buffer(std::size_t cols, std::size_t row_bytes) {
  std::size_t id = program.buffers.size();
  if (place_.group) {
    if (shared_in_use_ == shared_buffers_.size()) shared_buffers_.push_back(id);
    id = shared_buffers_[shared_in_use_++];
    // So that a group's part starts aligned for any element.
    row_bytes = round_up(row_bytes, sizeof(std::int64_t));
  }
  if (id == program.buffers.size())
    program.buffers.push_back({0, place_.groups_of_a_row, place_.predicts});
  program.buffers[id].row_bytes = std::max(program.buffers[id].row_bytes, row_bytes);
  return {id, cols};
}

std::size_t ProgramBuilder::weight(std::string_view name) const { return weights_.at(name); }

// The plan lists the ops of a plain pass. What a policy adds to those follows the same op
// elsewhere.
Executor ProgramBuilder::wanted_executor(const Instruction& instruction) const {
  if (instruction.op == OpKind::kGemv) return Executor::kTarget;
  if (const Step* step = plan_.find_step(instruction.role, instruction.op)) return step->executor;
  const bool is_kept_on_host = std::ranges::any_of(plan_.ops, [&](const Step& step) {
    return step.op == instruction.op && step.executor == Executor::kHost;
  });
  return plan_.version == 1 || is_kept_on_host ? Executor::kHost : Executor::kTargetOrHost;
}

Placing ProgramBuilder::placing_of(const Instruction& instruction) const {
  if (instruction.op == OpKind::kRoute) return Placing::kRouting;
  if (plan_.version == 1 || wanted_executor(instruction) == Executor::kHost)
    return Placing::kByPlan;
  if (!reach_.supports || !reach_.supports(encode(plan_, program, instruction)))
    return Placing::kUnsupported;
  const auto fits = [&](const Operand& operand) {
    return program.buffers[operand.buffer].bytes_for(plan_.max_rows()) <= reach_.buffer_bytes;
  };
  return std::ranges::all_of(instruction.inputs, fits) &&
                 std::ranges::all_of(instruction.outputs, fits)
             ? Placing::kInProgram
             : Placing::kTooLarge;
}

Instruction ProgramBuilder::placed(Instruction instruction) const {
  instruction.layer = place_.layer;
  instruction.group = place_.group;
  instruction.predicts = place_.predicts;
  instruction.placing = placing_of(instruction);
  instruction.executor =
      instruction.in_program() ? Executor::kTarget : wanted_executor(instruction);
  if (instruction.executor == Executor::kTargetOrHost)
    instruction.executor =
        has_single_step(instruction) && reach_.serves && reach_.serves(instruction.op)
            ? Executor::kTarget
            : Executor::kHost;
  for (Tap& tap : instruction.taps) {
    if (tap.label.empty()) tap.label = place_.name;
  }
  return instruction;
}

void ProgramBuilder::append(Instruction instruction) {
  program.instructions.push_back(placed(std::move(instruction)));
}

Operand ProgramBuilder::add(Instruction instruction, std::string_view label) {
  const Operand result = instruction.outputs.front();
  instruction.taps = {{instruction.op, std::string(label), result}};
  append(std::move(instruction));
  return result;
}

bool ProgramBuilder::is_rotated(std::string_view matrix) const {
  return plan_.model.hadamard.folded.contains(matrix);
}

Operand ProgramBuilder::rotate(Role role, Operand x) {
  return add({OpKind::kHadamard,
              role,
              {x},
              {weight(signs_name(x.cols))},
              {floats(x.cols)},
              {.block = plan_.model.hadamard.block}});
}

std::vector<Operand> ProgramBuilder::quantize(Role role, const std::string& matrix, Operand x) {
  const InputFormat& format = plan_.tensors[weight(matrix)].input;
  std::string label = is_rotated(matrix) ? "rotated" : "";
  if (!format.is_default())
    label += describe(format) + (place_.name.empty() ? "" : " " + place_.name);
  const std::size_t groups = ceil_div(x.cols, contract::kActivationGroup);
  const std::vector codes{buffer(x.cols, format.planes() * round_up(x.cols, kColStep)),
                          buffer(groups, groups * sizeof(std::int32_t)), floats(1)};
  add({OpKind::kQuantize, role, {x}, {}, codes, {.input = format}}, label);
  return codes;
}

std::vector<Operand> ProgramBuilder::queue(Role role, std::span<const std::string> matrices,
                                           Operand x, std::optional<Operand> into) {
  std::vector<Operand> results;
  std::set<const Fusion*> launches;  // In the plan's order.
  for (const std::string& name : matrices) {
    results.push_back(into ? *into : floats(plan_.tensors[weight(name)].layout().rows));
    if (launches_.contains(name)) launches.insert(launches_.at(name));
  }
  // The input as given, and rotated. Each form is made when a launch first needs it.
  struct Input {
    std::optional<Operand> values;
    std::optional<InputFormat> format;
    std::vector<Operand> codes;
  };
  std::array<Input, 2> inputs{Input{x}, Input{}};
  for (const Fusion* fusion : launches) {
    const std::string& first = fusion->tensors.front();
    const InputFormat& format = plan_.tensors[weight(first)].input;
    Input& input = inputs.at(is_rotated(first) ? 1 : 0);
    if (!input.values) input.values = rotate(role, x);
    Instruction launch{fusion->op, role, {*input.values},
                       {},         {},   {.input = format, .expansion = fusion->expansion}};
    for (const std::string& name : fusion->tensors) {
      launch.weights.push_back(weight(name));
      launch.outputs.push_back(results[std::ranges::find(matrices, name) - matrices.begin()]);
      launch.taps.push_back({fusion->op, name, launch.outputs.back()});
    }
    if (fusion->op == OpKind::kFloatGemv) {
      append(std::move(launch));
      continue;
    }
    if (std::exchange(input.format, format) != format)
      input.codes = quantize(role, first, *input.values);
    launch.inputs = input.codes;
    queue_gemv(std::move(launch));
  }
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const std::string bias = bias_name(matrices[i]);
    if (!weights_.contains(bias)) continue;
    held_after_.push_back(placed({OpKind::kAdd,
                                  role,
                                  {results[i]},
                                  {weight(bias)},
                                  {results[i]},
                                  {},
                                  {{OpKind::kAdd, bias, results[i]}}}));
  }
  return results;
}

// Other schemes than the default take a launch of exact sums for each plane, and the host rounds
// them. The trace then shows that result as the product's.
void ProgramBuilder::queue_gemv(Instruction launch) {
  const InputFormat format = launch.attributes.input;
  for (std::size_t i = 0; !format.is_default() && i < launch.outputs.size(); ++i) {
    const Operand result = launch.outputs[i];
    launch.outputs[i] = buffer(result.cols, format.planes() * result.cols * sizeof(std::int64_t));
    held_after_.push_back(placed({OpKind::kRescale,
                                  launch.role,
                                  {launch.outputs[i], launch.inputs.back()},
                                  {launch.weights[i]},
                                  {result},
                                  {.input = format},
                                  {launch.taps[i]}}));
  }
  if (!format.is_default()) launch.taps.clear();
  for (; launch.attributes.plane < format.planes(); ++launch.attributes.plane)
    held_launches_.push_back(placed(launch));
}

void ProgramBuilder::submit() {
  for (std::vector<Instruction>* held : {&held_launches_, &held_after_}) {
    std::ranges::move(*held, std::back_inserter(program.instructions));
    held->clear();
  }
  shared_buffers_.clear();
}

// Where the target lacks lm_head, it still multiplies, and the host only searches.
void ProgramBuilder::predict() {
  const std::string& matrix = plan_.head.tensors.front();
  const Operand logits{kLogitsBuffer, plan_.model.vocabulary};
  enter({.predicts = true});
  Operand x = floats(plan_.model.hidden);
  append({OpKind::kGather,
          Role::kHead,
          {{kStreamBuffer, x.cols}},
          {},
          {x},
          {.block = x.cols, .runs = {0}}});
  if (is_rotated(matrix)) x = rotate(Role::kHead, x);
  Instruction head{OpKind::kLmHead,
                   Role::kHead,
                   {x},
                   {weight(matrix)},
                   {logits, {kBestBuffer, 1}},
                   {.expansion = plan_.head.expansion}};
  if (is_quantised(plan_.tensors[weight(matrix)].format.kind)) {
    head.inputs = quantize(Role::kHead, matrix, x);
    if (placed(head).is_on_host()) {
      append({OpKind::kGemv,
              Role::kHead,
              std::exchange(head.inputs, {logits}),
              std::exchange(head.weights, {}),
              {logits},
              head.attributes});
    }
  }
  add(std::move(head), matrix);
  enter({});
}

void ProgramBuilder::end_routine() {
  // A tensor that every layer reads is loaded with each block, and none of those is large.
  std::size_t bytes = 0;
  for (const TensorInfo& info : plan_.tensors) {
    const bool may_repeat = info.layout().is_plain() && info.name != kPositionsName;
    bytes += info.layout().bytes() *
             (may_repeat ? ceil_div(plan_.layers.size(), plan_.layer_block) + 1 : 1);
  }
  std::vector<Segment> segments =
      cut_into_segments(program, std::exchange(routine_start_, program.instructions.size()),
                        plan_.layer_block, bytes > reach_.resident_bytes);
  plan_transfers(program, segments,
                 plan_.uses_draft_head() ? std::vector<std::size_t>{kBestBuffer, kStreamBuffer}
                                         : std::vector<std::size_t>{kBestBuffer});
  program.routines.push_back(std::move(segments));
}

Program ProgramBuilder::finish() {
  place_buffers(program);
  return std::move(program);
}

}  // namespace plangate
