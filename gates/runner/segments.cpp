// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/segments.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/target/guarded.h"
#include "engine/target/worker/client.h"
#include "gates/launch/reference_target.h"

namespace plangate::gates {
namespace {

using Fails = std::function<bool(const SegmentCase&)>;

// A run goes with those that continue it.
void drop_runs(SegmentCase& best, const Fails& fails) {
  for (std::size_t count = best.runs.size(); count > 0; count /= 2) {
    for (std::size_t first = 0; first + 1 < best.runs.size();) {
      std::size_t end = std::min(first + count, best.runs.size() - 1);
      while (end > first && best.runs[end].continues) --end;
      SegmentCase fewer = best;
      fewer.runs.erase(fewer.runs.begin() + static_cast<std::ptrdiff_t>(first),
                       fewer.runs.begin() + static_cast<std::ptrdiff_t>(end));
      if (end > first && !best.runs[first].continues && fails(fewer)) {
        best = std::move(fewer);
      } else {
        first += count;
      }
    }
  }
}

// Of the last run. Experts' groups would have to be chosen again, so those are left.
void drop_rows(SegmentCase& best, const Fails& fails) {
  for (std::size_t rows = 1; rows < best.runs.back().arguments.tokens.size() &&
                             best.runs.back().arguments.group_starts.size() == 2;
       rows *= 2) {
    SegmentCase fewer = best;
    Arguments& run = fewer.runs.back().arguments;
    const std::size_t states = run.states.size() / run.sequences.size();
    run.tokens.resize(rows);
    run.positions.resize(rows);
    run.parents.resize(rows);
    std::erase_if(run.sequences, [&](const pg_slice& slice) { return slice.first_row >= rows; });
    run.sequences.back().rows = rows - run.sequences.back().first_row;
    run.states.resize(states * run.sequences.size());
    std::erase_if(run.members, [&](std::size_t row) { return row >= rows; });
    run.group_starts.back() = run.members.size();
    if (fails(fewer)) best = std::move(fewer);
  }
}

}  // namespace

std::string ProgramFault::place() const {
  std::string head = fmt::format("run {}, of segment {}", where.run, where.segment);
  const pg_instruction& own = where.instructions[instruction];
  if (refusal && where.instructions.size() > 1) return head;
  return fmt::format("{}, instruction {} of {}: {}{} in {}", head, instruction,
                     where.instructions.size(),
                     own.layer == kNoLayer ? "" : fmt::format("layer {}, ", own.layer),
                     name_of(kind_of(own)), static_cast<const char*>(own.role));
}

void ProgramFault::locate(Failure& failure) const {
  const pg_instruction& own = where.instructions[instruction];
  failure.where["segment"] = where.segment;
  if (refusal && where.instructions.size() > 1) return;
  failure.where["instruction"] = instruction;
  failure.where["op"] = kind_of(own);
  failure.where["role"] = std::string(own.role);
  failure.where["layer"] = own.layer;
}

ProgramJudge::ProgramJudge(TargetOpener subject, ThreadPool& pool, TargetOpener reference,
                           bool whole_buffers)
    : subject_(std::move(subject)),
      pool_(pool),
      reference_(std::move(reference)),
      whole_buffers_(whole_buffers) {}

std::optional<ProgramFault> ProgramJudge::first_fault(const Scenario& scenario,
                                                      ShadowOptions options) const {
  options.whole_buffers = whole_buffers_;
  std::optional<RunOfSegment> in_hand;
  try {
    scenario([&](const TargetSetup& setup) {
      return std::make_unique<Shadow>(subject_(setup),
                                      reference_ ? reference_(setup) : reference_target(pool_),
                                      options, in_hand);
    });
  } catch (const Parting& parting) {
    if (parting.mismatch)
      return ProgramFault{in_hand.value(), parting.instruction, parting.mismatch};
  } catch (const Refusal& refusal) {
    if (!in_hand || is_own_shortage(refusal)) throw;
    return ProgramFault{*in_hand, in_hand->instructions.size() - 1, std::nullopt, refusal};
  }
  return std::nullopt;
}

std::optional<ProgramFault> ProgramJudge::first_fault(const SegmentCase& played) const {
  return first_fault([&](const TargetOpener& open) {
    played.play(*with_poisoned_buffers(with_guards(open({pool_}))));
  });
}

ProgramFault ProgramJudge::bisect(const Scenario& scenario, ProgramFault fault) const {
  for (std::size_t right = 0, wrong = fault.where.instructions.size();
       fault.mismatch && right + 1 < wrong;) {
    const std::size_t middle = (right + wrong) / 2;
    const std::optional<ProgramFault> found = first_fault(scenario, {fault.where.run, middle});
    if (found && found->mismatch && found->where.run == fault.where.run) {
      fault = *found;
      fault.instruction = middle - 1;  // It may have spoilt an earlier one's result.
      wrong = middle;
    } else {
      right = middle;
    }
  }
  return fault;
}

void ProgramJudge::attach_case(const Scenario& scenario, const ProgramFault& fault,
                               const Options& options, Failure& failure) const {
  if (options.cases_dir.empty()) return;
  const ProgramJudge of_cases(subject_, pool_, {}, whole_buffers_);
  const Stopwatch clock;
  const bool may_shrink =
      failure.refusal != Reason::kWorkerTimeout && failure.refusal != Reason::kDeviceTimeout;
  const auto has_time = [&] { return may_shrink && clock.seconds() < options.shrink_seconds; };
  std::optional<ProgramFault> latest;
  const auto fails = [&](const SegmentCase& candidate) {
    std::optional<ProgramFault> found = has_time() ? of_cases.first_fault(candidate) : std::nullopt;
    const bool is_alike = found && found->mismatch.has_value() == fault.mismatch.has_value();
    if (is_alike) latest = std::move(found);
    return is_alike;
  };
  // The fewest instructions up to the wrong one that still show it.
  SegmentCase best;
  const std::size_t end = fault.instruction + 1;
  for (std::size_t count = fault.refusal ? end : 1;
       best.runs.empty() || (best.instructions.size() < end && !latest && has_time()); count *= 2) {
    best = {};
    static_cast<void>(first_fault(
        scenario, {.last_run = fault.where.run,
                   .recording = {{fault.where.segment, end - std::min(count, end), end, &best}}}));
    if (best.runs.empty()) return;
    if (fails(best)) best.runs.resize(latest.value().where.run + 1);
  }
  if (latest) {
    drop_runs(best, fails);
    drop_rows(best, fails);
  }
  failure.shrunk = latest ? fmt::format("{}; {}", best.describe(),
                                        latest->mismatch ? latest->mismatch->sentence()
                                                         : latest->refusal.value().what())
                          : "the fault did not show again in time, so the case is saved as it was";
  best.note = failure.place + ": " + failure.shrunk;
  failure.replay = options.cases_dir /
                   fmt::format("{}-{}.safetensors", name_of(kind_of(best.instructions.back())),
                               to_hex(hash_bytes(bytes_of(best.note))).substr(0, 8));
  make_folders(options.cases_dir);
  save_segment_case(best, failure.replay);
}

}  // namespace plangate::gates
