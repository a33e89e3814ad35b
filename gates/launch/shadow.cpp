// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/shadow.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "engine/target/state.h"

namespace plangate::gates {
namespace {

// A fault may need a segment's first runs, or the ones just before it.
constexpr std::size_t kFirstRunsKept = 4;
constexpr std::size_t kMostRunsKept = 24;

bool overlap(const OperandRange& a, const OperandRange& b) {
  return a.buffer == b.buffer && a.offset < b.offset + b.bytes() && b.offset < a.offset + a.bytes();
}

void add_read(Arguments& arguments, std::size_t after, pg_handle buffer, std::size_t offset,
              Buffer& into) {
  const auto place =
      std::ranges::upper_bound(arguments.transfers, after, {},
                               [](const pg_transfer& each) { return std::size_t{each.after}; });
  arguments.transfers.insert(
      place, {static_cast<std::uint32_t>(after), 1, buffer, offset, into.size(), into.data()});
}

}  // namespace

void Shadow::load_block(const pg_block& block, std::span<pg_handle> handles) {
  inner().load_block(block, handles);
  std::vector<pg_handle> theirs(handles.size());
  reference_->load_block(block, theirs);
  for (std::size_t i = 0; i < handles.size(); ++i)
    twins_[handles[i]] = {theirs[i],
                          block.tensors[i].bytes,
                          {layout_of(block.tensors[i]), block.base + block.tensors[i].offset},
                          handles_++};
}

void Shadow::release(pg_handle handle) noexcept {
  inner().release(handle);
  if (const auto twin = twins_.extract(handle)) reference_->release(twin.mapped().handle);
}

pg_handle Shadow::alloc(std::size_t bytes) {
  const pg_handle buffer = inner().alloc(bytes);
  twins_[buffer] = {reference_->alloc(bytes), bytes, {}, handles_++};
  return buffer;
}

void Shadow::write(pg_handle buffer, std::size_t offset, Bytes from) {
  inner().write(buffer, offset, from);
  reference_->write(twin_of(buffer), offset, from);
}

void Shadow::copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
                  std::size_t bytes) {
  inner().copy(to, to_offset, from, from_offset, bytes);
  reference_->copy(twin_of(to), to_offset, twin_of(from), from_offset, bytes);
}

pg_handle Shadow::prepare(const pg_segment& segment) {
  const std::vector<pg_instruction> own(segment.instructions, segment.instructions + segment.count);
  std::vector<pg_instruction> theirs = own;
  for (pg_instruction& each : theirs) {
    for_each_operand(each, [&](pg_operand& operand) { operand.buffer = twin_of(operand.buffer); });
    for (pg_weight& weight : std::span(each.weights, each.weight_count))
      weight.handle = twin_of(weight.handle);
  }
  const pg_handle handle = inner().prepare(segment);
  const Prepared& made =
      prepared_[handle] = {reference_->prepare({theirs.data(), segment.count, segment.max_rows}),
                           segments_++, segment.max_rows, own};
  if (options_.recording && options_.recording->segment == made.number) start_recording(made);
  return handle;
}

void Shadow::discard(pg_handle prepared) noexcept {
  inner().discard(prepared);
  if (const auto segment = prepared_.extract(prepared)) reference_->discard(segment.mapped().twin);
}

std::vector<Shadow::Watched> Shadow::last_writes(std::span<const pg_instruction> instructions,
                                                 const pg_arguments& arguments) const {
  std::vector<Watched> all;
  for (std::size_t at = 0; at < instructions.size(); ++at) {
    for (std::size_t i = 0; i < instructions[at].output_count; ++i) {
      const OperandRange range = output_range(instructions[at], i, arguments);
      std::erase_if(all, [&](const Watched& earlier) { return overlap(earlier.range, range); });
      if (range.bytes() != 0) all.push_back({at, i, range});
    }
  }
  if (!options_.whole_buffers) return all;
  for_each_operand(instructions.back(), [&](const pg_operand& operand) {
    all.push_back(
        {instructions.size() - 1,
         PG_MAX_OPERANDS,
         {operand.buffer, 0, Element::kF32, 1, twins_.at(operand.buffer).bytes / sizeof(float)}});
  });
  return all;
}

void Shadow::execute(pg_handle prepared, const pg_arguments& arguments,
                     std::span<pg_receipt> receipts) {
  const Prepared& segment = prepared_.at(prepared);
  in_hand_ = {runs_, segment.number, segment.instructions};
  const bool is_last = options_.last_run == runs_++;
  Arguments ours = Arguments::copy_of(arguments);
  const bool is_read =
      std::ranges::count(ours.transfers, 0U, &pg_transfer::to_host) != std::ssize(ours.transfers);
  std::erase_if(ours.transfers, [](const pg_transfer& each) { return each.bytes == 0; });
  Arguments theirs = ours;
  std::deque<Buffer> their_reads;
  for (pg_state& state : theirs.states)
    state.buffer = twins_.contains(state.buffer) ? twin_of(state.buffer) : 0;
  for (pg_transfer& each : theirs.transfers) {
    each.buffer = twin_of(each.buffer);
    if (each.to_host != 0) each.host = their_reads.emplace_back(each.bytes).data();
  }
  const auto compared =
      std::span(segment.instructions)
          .first(is_last && options_.prefix ? *options_.prefix : segment.instructions.size());
  std::vector<Watched> watched =
      is_read ? last_writes(compared, arguments) : std::vector<Watched>();
  for (Watched& each : watched) {
    each.actual.resize(each.range.bytes());
    each.expected.resize(each.range.bytes());
    add_read(ours, compared.size(), each.range.buffer, each.range.offset, each.actual);
    add_read(theirs, compared.size(), twin_of(each.range.buffer), each.range.offset, each.expected);
  }
  if (options_.recording && options_.recording->segment == segment.number)
    record(segment, arguments, is_read, theirs);

  reference_->execute(segment.twin, theirs.view(), receipts);
  std::ranges::fill(receipts, pg_receipt{});
  inner().execute(prepared, ours.view(), receipts);

  for (const Watched& each : watched) {
    const std::string name = each.output == PG_MAX_OPERANDS ? "a buffer, outside the outputs"
                                                            : fmt::format("output {}", each.output);
    if (auto mismatch =
            compare_exactly(name, each.range.type, each.range.cols, each.expected, each.actual))
      throw Parting(std::move(mismatch), each.instruction);
  }
  if (is_read) compare_states(compared, arguments);
  if (is_last) throw Parting(std::nullopt, 0);
}

void Shadow::compare_states(std::span<const pg_instruction> instructions,
                            const pg_arguments& arguments) {
  for (std::size_t at = 0; at < instructions.size(); ++at) {
    for (std::size_t i = 0; is_step(instructions[at]) && i < arguments.sequence_count; ++i) {
      const pg_slice& slice = arguments.sequences[i];
      const std::size_t positions = slice.past + (slice.commit != 0 ? slice.rows : 0);
      if (positions == 0) continue;
      const pg_state& state = arguments.states[i * arguments.state_count + instructions[at].state];
      const pg_op shape = step_shape(instructions[at], state);
      const auto expected = read_state(*reference_, shape, twin_of(state.buffer), positions);
      const auto actual = read_state(inner(), shape, state.buffer, positions);
      for (std::size_t part = 0; part < expected.size(); ++part) {
        if (auto mismatch = compare_exactly(
                fmt::format("the {} of sequence {}", expected[part].name, i),
                state_element(expected[part].element_bytes), expected[part].row_elements,
                expected[part].bytes, actual[part].bytes))
          throw Parting(std::move(mismatch), at);
      }
    }
  }
}

std::size_t Shadow::recorded_buffer(pg_handle handle) {
  std::vector<std::size_t>& sizes = options_.recording.value().into->buffers;
  const auto [found, is_new] =
      recorded_buffers_.try_emplace(twins_.at(handle).number, sizes.size());
  if (is_new) sizes.push_back(twins_.at(handle).bytes);
  return found->second;
}

void Shadow::start_recording(const Prepared& segment) {
  const auto& [number, first, end, into] = options_.recording.value();
  into->max_rows = segment.max_rows;
  std::map<pg_handle, std::size_t> weights;
  for (pg_instruction each : std::span(segment.instructions).subspan(first, end - first)) {
    for_each_operand(
        each, [&](pg_operand& operand) { operand.buffer = recorded_buffer(operand.buffer); });
    for (pg_weight& weight : std::span(each.weights, each.weight_count)) {
      const Twin& twin = twins_.at(weight.handle);
      if (weights.try_emplace(weight.handle, weights.size()).second)
        into->weights.push_back(CaseTensor::owning(
            twin.tensor.layout, {twin.tensor.data, twin.tensor.data + twin.bytes}, 0));
      weight.handle = weights.at(weight.handle);
    }
    into->instructions.push_back(each);
  }
}

// The reference's run fills in the inputs, through reads that are added to `theirs`.
void Shadow::record(const Prepared& segment, const pg_arguments& arguments, bool is_read,
                    Arguments& theirs) {
  const ShadowOptions::Recording& recording = options_.recording.value();
  std::vector<SegmentCase::Run>& runs = recording.into->runs;
  while (runs.size() >= kMostRunsKept ||
         (runs.size() > kFirstRunsKept && runs[kFirstRunsKept].continues &&
          !runs[kFirstRunsKept - 1].continues && runs[kFirstRunsKept - 1].is_read))
    runs.erase(runs.begin() + kFirstRunsKept);
  const std::vector<pg_state> before = unread_run_ == runs_ - 1 && !runs.empty()
                                           ? runs.back().arguments.states
                                           : std::vector<pg_state>();
  SegmentCase::Run& run = runs.emplace_back(
      SegmentCase::Run{Arguments::copy_of(arguments), {}, is_read, !before.empty()});
  unread_run_ = is_read ? std::nullopt : std::optional(runs_);
  run.arguments.transfers.clear();
  std::ranges::fill(run.arguments.states, pg_state{});
  std::vector<OperandRange> written;
  for (std::size_t at = recording.first; at < recording.end; ++at) {
    const pg_instruction& each = segment.instructions[at];
    const auto take = [&](const OperandRange& range) {
      const auto holds_it = [&](const OperandRange& other) { return overlap(other, range); };
      // The rows that a commit reads arrive just before it.
      const std::size_t when = each.output_count == 0 ? at : recording.first;
      if (range.bytes() == 0 || (each.output_count != 0 && std::ranges::any_of(written, holds_it)))
        return;
      run.inputs.push_back({static_cast<std::uint32_t>(when - recording.first),
                            recorded_buffer(range.buffer), range.offset, Buffer(range.bytes())});
      add_read(theirs, when, twin_of(range.buffer), range.offset, run.inputs.back().bytes);
    };
    for (std::size_t i = 0; i < each.input_count; ++i) {
      OperandRange range = input_range(each, i, arguments);
      // Experts before the first instruction wrote parts of it.
      if (each.op == PG_DO_MIX && i == 2)
        std::erase_if(written,
                      [&](const OperandRange& other) { return other.buffer == range.buffer; });
      take(range);
    }
    if (each.table.cols != 0) take(table_range(each));
    for (std::size_t i = each.state; is_step(each) && i < run.arguments.states.size();
         i += arguments.state_count) {
      const pg_state& state = arguments.states[i];
      run.arguments.states[i] = {recorded_buffer(state.buffer), state.capacity};
      if (std::ranges::count(before, run.arguments.states[i].buffer, &pg_state::buffer) == 0)
        take({state.buffer, 0, Element::kI8, 1, twins_.at(state.buffer).bytes});
    }
    for (std::size_t i = 0; i < each.output_count; ++i)
      written.push_back(output_range(each, i, arguments));
  }
  std::stable_sort(run.inputs.begin(), run.inputs.end(),
                   [](const auto& a, const auto& b) { return a.after < b.after; });
}

}  // namespace plangate::gates
