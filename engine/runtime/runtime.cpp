// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/runtime.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "engine/base/progress.h"
#include "engine/host/planes.h"
#include "engine/target/fit.h"

namespace plangate {
namespace {

std::vector<Program> programs_for(const Plan& plan, Target& target) {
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
      prepared_(target, weights_, programs_, plan_.max_rows(), tables_),
      scratch_(std::max(programs_.front().areas.size(), programs_.back().areas.size())),
      areas_(scratch_.size()) {
  encode_programs();
}

void Runtime::encode_programs() {
  for (const Program& program : programs_) {
    std::vector<pg_instruction>& codes = encoded_.emplace_back();
    for (const Instruction& each : program.instructions) {
      pg_instruction& code = codes.emplace_back(encode(plan_, program, each));
      if (code.table.cols == 0) continue;
      code.table.offset = tables_.size();
      const auto append = [&](const auto& values) {
        std::ranges::copy(bytes_of(values), std::back_inserter(tables_));
      };
      if (each.op == OpKind::kRescale) {
        append(zero_point_sums(each.attributes.input, weights_.view(each.weights.front())));
      } else {
        append(
            std::vector<std::uint32_t>(each.attributes.runs.begin(), each.attributes.runs.end()));
      }
      tables_.resize(round_up(tables_.size(), sizeof(std::int64_t)));
    }
  }
}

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
  instructions_ = program(phase).instructions;
  codes_ = phase == Phase::kPrompt ? encoded_.back() : encoded_.front();
  for_each_array(arguments_, [](const char* /*name*/, auto& array) { array.clear(); });
  sequences_.clear();
  origins_.clear();
  observed_ = false;
  host_ops_.begin_pass();
}

void Runtime::add_rows(SequenceData& sequence, std::size_t past, std::span<const Token> tokens,
                       std::span<const std::int32_t> parents) {
  const auto narrow = [](std::size_t value) { return static_cast<std::uint32_t>(value); };
  const std::size_t first = rows();
  arguments_.sequences.push_back(
      {narrow(first), narrow(tokens.size()), narrow(past), parents.empty() ? 1U : 0U});
  for (const LayerState& state : sequence.states) arguments_.states.push_back(state.as_argument());
  sequences_.push_back(&sequence);
  sequence.reached = std::max(sequence.reached, past + tokens.size());
  arguments_.tokens.insert(arguments_.tokens.end(), tokens.begin(), tokens.end());
  observed_ |= static_cast<bool>(sequence.observer);
  for (std::size_t row = 0; row < tokens.size(); ++row) {
    const std::int32_t parent = parents.empty() ? static_cast<std::int32_t>(row) - 1 : parents[row];
    arguments_.parents.push_back(parent);
    arguments_.positions.push_back(parent < 0 ? static_cast<std::int32_t>(past)
                                              : arguments_.positions[first + parent] + 1);
    origins_.push_back({&sequence, past + row});
  }
}

std::span<const float> Runtime::stream() const {
  return {reinterpret_cast<const float*>(areas_[kStreamBuffer]), rows() * plan_.model.hidden};
}

// `chosen` is [rows][each].
void Runtime::assign_groups(std::span<const std::uint32_t> chosen, std::size_t each) {
  const std::size_t experts = plan_.model.moe.experts;
  std::vector<std::uint32_t>& starts = arguments_.group_starts;
  starts.assign(experts + 2, 0);
  for (const std::uint32_t expert : chosen) ++starts[expert];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  starts.back() += head_.rows.size();
  arguments_.members.resize(chosen.size());
  for (std::size_t i = chosen.size(); i-- > 0;) arguments_.members[--starts[chosen[i]]] = i / each;
  arguments_.members.insert(arguments_.members.end(), head_.rows.begin(), head_.rows.end());
  view_ = arguments_.view();
}

void Runtime::run(Routine routine, const Head& head, const float* hidden) {
  const Program& running = program(phase_);
  component_ = plan_.component_for(rows(), phase_);
  head_ = head;
  head_.keep_logits |= observed_;
  assign_groups({}, 1);
  for (std::size_t area = 0; area < running.areas.size(); ++area) {
    if (area == kStreamBuffer || area >= kFixedBuffers)
      areas_[area] = scratch_[area].reserve(rows() * running.areas[area]);
  }
  // No instruction writes to the hidden states.
  areas_[kHiddenBuffer] = reinterpret_cast<std::uint8_t*>(const_cast<float*>(hidden));
  areas_[kLogitsBuffer] = reinterpret_cast<std::uint8_t*>(head.logits);
  areas_[kBestBuffer] = reinterpret_cast<std::uint8_t*>(head.best);
  areas_[kTableBuffer] = tables_.data();
  for (const Segment& segment : running.segments(routine)) {
    const Instruction& first = instructions_[segment.first];
    if (first.predicts && head.rows.empty()) break;
    if (first.in_program()) {
      execute(segment);
    } else if (first.is_single_step()) {
      submit(segment);
    } else {
      for (std::size_t at = segment.first; at < segment.end; ++at) run_on_host(at);
    }
  }
}

Bound Runtime::bind(std::size_t at) const {
  return {codes_[at], view_,
          [this](const OperandRange& range) { return areas_[range.buffer] + range.offset; }};
}

void Runtime::make_resident(const Segment& segment) {
  for (const Instruction& each : program(phase_).of(segment)) {
    if (each.is_on_host()) return;
    if (each.weights.empty()) continue;
    if (weights_.is_resident(each.layer)) return;
    prepared_.discard_all();
    return weights_.make_resident(each.layer);
  }
}

void Runtime::timed(const Instruction& instruction, const auto& work) {
  if (!profile) return work();
  const Stopwatch clock;
  work();
  (*profile)[{instruction.role, instruction.op}] += clock.seconds();
}

void Runtime::run_on_host(std::size_t at) {
  const Instruction& instruction = instructions_[at];
  if (rows_of(codes_[at], view_) == 0) return;
  Bound bound = bind(at);
  for (std::size_t i = 0; i < instruction.weights.size(); ++i)
    bound.weights[i] = &weights_.view(instruction.weights[i]);
  timed(instruction, [&] {
    if (instruction.op != OpKind::kRoute) return host_ops_.run(bound);
    const Routing rule{instruction.inputs[0].cols, instruction.attributes.active,
                       instruction.attributes.normalise};
    assign_groups(host_ops_.route(bound, rule), rule.active);
  });
  ledger.add(plan_, instruction, component_, bound.rows, {});
  trace(at, bound);
}

void Runtime::keep_looked_rows(const Bound& step) {
  for (std::size_t s = 0; s < sequences_.size(); ++s) {
    const pg_slice& slice = arguments_.sequences[s];
    for (std::size_t i = 0; slice.commit == 0 && i < step.instruction.input_count; ++i) {
      SequenceData::Kept& kept = sequences_[s]->kept[step.instruction.state][i];
      kept.cols = step.instruction.inputs[i].cols;
      const float* first =
          reinterpret_cast<const float*>(step.inputs[i]) + slice.first_row * kept.cols;
      kept.values.assign(first, first + slice.rows * kept.cols);
    }
  }
}

// A product takes all its rows in one launch, and a step takes one for each sequence.
void Runtime::submit(const Segment& segment) {
  const Instruction& first = instructions_[segment.first];
  make_resident(segment);
  ops_.clear();
  sources_.clear();
  for (std::size_t at = segment.first; at < segment.end; ++at) {
    if (rows_of(codes_[at], view_) == 0) continue;
    Bound bound = bind(at);
    if (first.state) keep_looked_rows(bound);
    for (std::size_t i = 0; first.outputs.empty() && i < 3; ++i)
      bound.inputs[i] = reinterpret_cast<const std::uint8_t*>(
          sequences_.front()->kept[codes_[at].state][i].values.data());
    add_launches(bound, ops_);
    sources_.resize(ops_.size(), at);
  }
  if (ops_.empty()) return;
  for (std::size_t i = 0; i < ops_.size(); ++i) {
    pg_op& op = ops_[i];
    op.component = static_cast<std::uint32_t>(
        label_of(plan_, component_, instructions_[sources_[i]], op.rows));
    for_each_weight(op,
                    [&](pg_handle& handle) { handle = weights_.handle(handle, first.executor); });
    if (op.kind == PG_LM_HEAD && !head_.keep_logits) op.gemv.out[0] = nullptr;
  }
  receipts_.resize(ops_.size());
  timed(first, [&] { executor(first.executor).submit(ops_, receipts_); });
  ledger.submissions += first.is_on_host() ? 0 : 1;
  for (std::size_t i = 0; i < ops_.size(); ++i)
    ledger.add(plan_, instructions_[sources_[i]], component_, ops_[i].rows, receipts_[i]);
  for (std::size_t at = segment.first; observed_ && at < segment.end; ++at) trace(at, bind(at));
}

void Runtime::move_buffer(std::size_t buffer, std::size_t after, bool to_host) {
  const BufferSpec& spec = program(phase_).buffers[buffer];
  const std::size_t bytes = spec.bytes_for(spec.of_head ? head_.rows.size() : rows());
  if (bytes != 0)
    arguments_.transfers.push_back({static_cast<std::uint32_t>(after), to_host ? 1U : 0U,
                                    prepared_.buffer(spec.area), 0, bytes, areas_[spec.area]});
}

// A look's rows come to the host just before their step, and those that are committed go back.
void Runtime::move_kept_rows(std::size_t at, std::size_t after) {
  const pg_instruction& step = codes_[at];
  const bool commits_kept = step.output_count == 0;
  for (std::size_t s = 0; s < sequences_.size(); ++s) {
    const pg_slice& slice = arguments_.sequences[s];
    for (std::size_t i = 0; (commits_kept || slice.commit == 0) && i < step.input_count; ++i) {
      SequenceData::Kept& kept = sequences_[s]->kept[step.state][i];
      kept.cols = step.inputs[i].cols;
      kept.values.resize(slice.rows * kept.cols);
      const std::size_t row_bytes = kept.cols * sizeof(float);
      arguments_.transfers.push_back({static_cast<std::uint32_t>(after), commits_kept ? 0U : 1U,
                                      prepared_.buffer(step.inputs[i].buffer),
                                      slice.first_row * row_bytes, slice.rows * row_bytes,
                                      kept.values.data()});
    }
  }
}

void Runtime::tap(std::size_t at, std::size_t after, Tapped& into) {
  into.at = at;
  for (std::size_t i = 0; i < codes_[at].output_count; ++i) {
    const OperandRange range = output_range(codes_[at], i, view_);
    into.outputs[i].resize(range.bytes());
    arguments_.transfers.push_back({static_cast<std::uint32_t>(after), 1,
                                    prepared_.buffer(range.buffer), range.offset, range.bytes(),
                                    into.outputs[i].data()});
  }
}

void Runtime::execute(const Segment& segment) {
  make_resident(segment);
  const std::size_t count = segment.end - segment.first;
  const pg_handle handle = prepared_.prepared(codes_.subspan(segment.first, count));
  std::deque<Tapped> tapped;
  arguments_.transfers.clear();
  for (const std::size_t buffer : segment.uploads) move_buffer(buffer, 0, false);
  for (std::size_t at = segment.first; at < segment.end; ++at) {
    if (instructions_[at].state) move_kept_rows(at, at - segment.first);
    if (observed_ && !instructions_[at].taps.empty() && rows_of(codes_[at], view_) != 0)
      tap(at, at - segment.first + 1, tapped.emplace_back());
  }
  for (const std::size_t buffer : segment.downloads) move_buffer(buffer, count, true);
  if (segment.holds_logits && head_.keep_logits) move_buffer(kLogitsBuffer, count, true);
  view_ = arguments_.view();
  receipts_.assign(count, {});
  timed(instructions_[segment.first], [&] { target_.execute(handle, view_, receipts_); });

  ++ledger.submissions;
  for (std::size_t at = segment.first; at < segment.end; ++at) {
    const pg_receipt& receipt = receipts_[at - segment.first];
    if (instructions_[at].state) {
      for (const pg_slice& slice : arguments_.sequences)
        ledger.add(plan_, instructions_[at], component_, slice.rows, receipt);
    } else if (const std::size_t own = rows_of(codes_[at], view_); own != 0) {
      ledger.add(plan_, instructions_[at], component_, own, receipt);
    }
  }
  for (; !tapped.empty(); tapped.pop_front()) {
    Bound bound = bind(tapped.front().at);
    for (std::size_t i = 0; i < bound.outputs.size(); ++i)
      bound.outputs[i] = tapped.front().outputs[i].data();
    trace(tapped.front().at, bound);
  }
}

// Each sequence's observer gets its own rows, in runs of consecutive positions.
void Runtime::trace(std::size_t at, const Bound& bound) const {
  if (!observed_ || bound.rows == 0) return;
  const Instruction& instruction = instructions_[at];
  const std::int32_t group = bound.instruction.group;
  const auto origin = [&](std::size_t row) {
    return origins_[group < 0 ? row : members_of(view_, group)[row]];
  };
  for (const Tap& tap : instruction.taps) {
    const auto output = std::ranges::find(instruction.outputs, tap.values.buffer, &Operand::buffer);
    const std::vector<float> values = tapped_values(bound, output - instruction.outputs.begin());
    const std::size_t cols = tap.values.cols;
    for (std::size_t first = 0, end = 1; first < bound.rows; first = end++) {
      const Origin start = origin(first);
      while (end < bound.rows && origin(end).sequence == start.sequence &&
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
