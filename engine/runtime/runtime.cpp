// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/runtime.h"

#include <algorithm>

#include "engine/base/progress.h"
#include "engine/target/fit.h"

namespace plangate {
namespace {

std::vector<Program> programs_for(const Plan& plan, const Target& target) {
  check_drafter(plan);
  check_target_fits(plan, target);
  std::vector<Program> programs;
  for (const Phase phase : plan.phases()) programs.push_back(lower_for(target, plan, phase));
  return programs;
}

}  // namespace

void select_rows(float* values, std::size_t cols, std::span<const std::size_t> chosen) {
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i] != i) std::copy_n(values + chosen[i] * cols, cols, values + i * cols);
  }
}

Runtime::Runtime(const Pack& pack, Target& target, ThreadPool& pool, const HostKernels& kernels)
    : plan_(pack.plan),
      target_(target),
      host_(kernels, pool),
      host_ops_(kernels, pool),
      programs_(programs_for(plan_, target)),
      weights_(pack, programs_, target, host_),
      areas_(std::max(programs_.front().areas.size(), programs_.back().areas.size())),
      frame_{.weights = weights_.all(), .areas = std::vector<std::uint8_t*>(areas_.size())} {}

std::vector<LayerState> Runtime::allocate_states(std::size_t positions) {
  const std::vector<StateSpec>& specs = programs_.front().states;
  for (const StateSpec& spec : specs) check_state_fits(spec, target_, positions);
  std::vector<LayerState> states;
  states.reserve(specs.size());
  for (const StateSpec& spec : specs) states.emplace_back(executor(spec.executor), spec, positions);
  return states;
}

void Runtime::begin(Phase phase) {
  phase_ = phase;
  frame_.program = &program(phase);
  frame_.rows = 0;
  frame_.tokens.clear();
  frame_.positions.clear();
  slices_.clear();
  origins_.clear();
  parents_.clear();
  observed_ = false;
  host_ops_.begin_pass();
}

void Runtime::add_rows(SequenceData& sequence, std::size_t past, std::span<const Token> tokens,
                       std::span<const std::int32_t> parents) {
  const std::size_t first = frame_.rows;
  slices_.push_back({&sequence, first, tokens.size(), past, parents.empty()});
  sequence.reached = std::max(sequence.reached, past + tokens.size());
  frame_.rows += tokens.size();
  frame_.tokens.insert(frame_.tokens.end(), tokens.begin(), tokens.end());
  observed_ |= static_cast<bool>(sequence.observer);
  for (std::size_t row = 0; row < tokens.size(); ++row) {
    const std::int32_t parent = parents.empty() ? static_cast<std::int32_t>(row) - 1 : parents[row];
    parents_.push_back(parent);
    frame_.positions.push_back(parent < 0 ? static_cast<std::int32_t>(past)
                                          : frame_.positions[first + parent] + 1);
    origins_.push_back({&sequence, past + row});
  }
}

std::span<const float> Runtime::stream() const {
  return {frame_.at<float>({kStreamBuffer}, {}), frame_.rows * plan_.model.hidden};
}

void Runtime::narrow(std::span<const std::size_t> chosen) {
  select_rows(frame_.at<float>({kStreamBuffer}, {}), plan_.model.hidden, chosen);
  for (std::size_t i = 0; i < chosen.size(); ++i) origins_[i] = origins_[chosen[i]];
  frame_.rows = chosen.size();
}

void Runtime::run_draft(const float* hidden) {
  // No instruction writes to it.
  frame_.areas[kHiddenBuffer] = reinterpret_cast<std::uint8_t*>(const_cast<float*>(hidden));
  run(Routine::kDraft);
}

void Runtime::run_head(float* logits, Token* best, bool keep_logits) {
  frame_.areas[kLogitsBuffer] = reinterpret_cast<std::uint8_t*>(logits);
  frame_.areas[kBestBuffer] = reinterpret_cast<std::uint8_t*>(best);
  keep_logits_ = keep_logits || observed_;
  run(Routine::kHead);
}

void Runtime::run(Routine routine) {
  const Program& running = *frame_.program;
  // The head has no twins.
  component_ =
      routine == Routine::kHead ? plan_.component_for(rows()) : plan_.component_for(rows(), phase_);
  for (std::size_t area = 0; area < running.areas.size(); ++area) {
    if (area == kStreamBuffer || area >= kFixedBuffers)
      frame_.areas[area] = areas_[area].reserve(rows() * running.areas[area]);
  }
  for (const Segment& segment : running.segments(routine)) {
    const std::span<const Instruction> instructions = running.of(segment);
    if (instructions.front().is_submitted()) {
      submit(instructions);
    } else {
      for (const Instruction& instruction : instructions) run_on_host(instruction);
    }
  }
}

void Runtime::timed(const Instruction& instruction, const auto& work) {
  if (!profile) return work();
  const Stopwatch clock;
  work();
  (*profile)[{instruction.role, instruction.op}] += clock.seconds();
}

void Runtime::run_on_host(const Instruction& instruction) {
  const std::size_t own_rows = frame_.rows_of(instruction);
  if (own_rows == 0) return;
  timed(instruction, [&] { host_ops_.run(instruction, frame_); });
  ledger.add(plan_, instruction, component_, own_rows, {static_cast<std::uint32_t>(own_rows), 0});
  trace(instruction);
}

// A product takes all its rows in one launch, and a step takes one for each sequence.
void Runtime::submit(std::span<const Instruction> segment) {
  const Instruction& first = segment.front();
  if (!first.weights.empty()) weights_.make_resident(first.layer);
  ops_.clear();
  sources_.clear();
  for (const Instruction& instruction : segment) {
    if (instruction.state) {
      for (const Slice& slice : slices_) ops_.push_back(step(instruction, slice));
    } else if (frame_.rows_of(instruction) != 0) {
      ops_.push_back(product(instruction));
    }
    sources_.resize(ops_.size(), &instruction);
  }
  if (ops_.empty()) return;
  receipts_.resize(ops_.size());
  timed(first, [&] { executor(first.executor).submit(ops_, receipts_); });
  ledger.submissions += first.executor == Executor::kTarget ? 1 : 0;
  for (std::size_t i = 0; i < ops_.size(); ++i)
    ledger.add(plan_, *sources_[i], component_, ops_[i].rows, receipts_[i]);
  for (const Instruction& instruction : segment) trace(instruction);
}

pg_op Runtime::product(const Instruction& instruction) const {
  const std::size_t own_rows = frame_.rows_of(instruction);
  const Attributes& attributes = instruction.attributes;
  const auto address = [&](Operand operand) {
    return frame_.at<std::int8_t>(operand, instruction.group);
  };
  pg_op op = make_op(instruction.op, own_rows, label_of(plan_, component_, instruction, own_rows),
                     instruction.role, instruction.layer);
  pg_gemv& gemv = op.gemv;
  gemv.cols = instruction.inputs[0].cols;
  gemv.exact = attributes.input.is_default() ? 0 : 1;
  gemv.codes =
      address(instruction.inputs[0]) + attributes.plane * own_rows * round_up(gemv.cols, kColStep);
  gemv.multipliers = frame_.at<std::int32_t>(instruction.inputs[1], instruction.group);
  gemv.scales = frame_.at<float>(instruction.inputs[2], instruction.group);
  gemv.matrix_count = instruction.weights.size();
  for (std::size_t i = 0; i < gemv.matrix_count; ++i) {
    gemv.matrices[i] = frame_.weights[instruction.weights[i]].handle;
    gemv.outputs[i] = instruction.outputs[i].cols;
    gemv.out[i] = address(instruction.outputs[i]) +
                  attributes.plane * own_rows * gemv.outputs[i] * sizeof(std::int64_t);
  }
  if (instruction.op == OpKind::kLmHead) {
    gemv.best = frame_.at<Token>(instruction.outputs.back(), {});
    if (!keep_logits_) gemv.out[0] = nullptr;
  }
  return op;
}

// With no operands, it commits the rows that its sequence has kept.
pg_op Runtime::step(const Instruction& instruction, const Slice& slice) const {
  const auto rows_in = [&](Operand operand) {
    return frame_.at<float>(operand, {}) + slice.first * operand.cols;
  };
  const bool has_operands = !instruction.outputs.empty();
  StepArrays arrays{.out = has_operands ? rows_in(instruction.outputs.front()) : nullptr};
  for (std::size_t i = 0; i < arrays.inputs.size(); ++i) {
    SequenceData::Kept& kept = slice.sequence->kept[*instruction.state][i];
    arrays.inputs[i] = has_operands ? rows_in(instruction.inputs[i]) : kept.values.data();
    if (slice.commits) continue;
    kept.cols = instruction.inputs[i].cols;
    kept.values.assign(arrays.inputs[i], arrays.inputs[i] + slice.rows * kept.cols);
  }
  for (std::size_t i = 0; i < instruction.weights.size(); ++i)
    arrays.weights.at(i) = frame_.weights[instruction.weights[i]].handle;
  return slice.sequence->states[*instruction.state].step(
      slice.rows, component_,
      {.past = static_cast<std::uint32_t>(slice.past),
       .commit = slice.commits ? 1U : 0U,
       .parents = &parents_[slice.first],
       .positions = &frame_.positions[slice.first]},
      arrays);
}

// Each sequence's observer gets its own rows, in runs of consecutive positions.
void Runtime::trace(const Instruction& instruction) const {
  if (!observed_) return;
  const std::size_t own_rows = frame_.rows_of(instruction);
  const auto origin = [&](std::size_t row) {
    return origins_[instruction.group ? frame_.groups.members(*instruction.group)[row] : row];
  };
  for (const Tap& tap : instruction.taps) {
    const std::vector<float> values = tapped_values(instruction, tap, frame_);
    const std::size_t cols = tap.values.cols;
    for (std::size_t first = 0, end = 1; first < own_rows; first = end++) {
      const Origin start = origin(first);
      while (end < own_rows && origin(end).sequence == start.sequence &&
             origin(end).position == start.position + end - first)
        ++end;
      if (!start.sequence->observer) continue;
      start.sequence->observer({instruction.layer, instruction.role, tap.op, tap.label,
                                start.position, cols,
                                std::span(values).subspan(first * cols, (end - first) * cols)});
    }
  }
}

}  // namespace plangate
