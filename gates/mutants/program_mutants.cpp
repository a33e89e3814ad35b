// SPDX-License-Identifier: Apache-2.0
// Faults of a device that replays what it prepared, so that a first token is right and a later one
// is not.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "engine/target/instruction.h"
#include "gates/mutants/catalogue.h"

namespace plangate::gates {
namespace {

// Runs a segment an instruction at a time, so that a subclass can spoil one.
class Replayer : public ForwardingTarget {
 public:
  using ForwardingTarget::ForwardingTarget;

  pg_handle prepare(const pg_segment& segment) override {
    recordings_[++last_] = {{segment.instructions, segment.instructions + segment.count}};
    return last_;
  }
  void discard(pg_handle prepared) noexcept override { recordings_.erase(prepared); }
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> /*receipts*/) override {
    now_ = &recordings_.at(prepared);
    const Arguments given = Arguments::copy_of(arguments);
    if (!now_->first_run) now_->first_run = given;
    for_each_step(now_->instructions.size(), arguments, transfers_by(inner()),
                  [&](std::size_t at) { replay(now_->instructions[at], given); });
    now_->has_grown |=
        now_->most_rows != 0 && arguments.rows > std::max(now_->most_rows, kMaxDecodeRows);
    now_->most_rows = std::max<std::size_t>(now_->most_rows, arguments.rows);
  }

 protected:
  struct Recording {
    std::vector<pg_instruction> instructions;
    std::optional<Arguments> first_run;
    std::size_t most_rows = 0;  // Of the runs before this one.
    bool has_grown = false;
  };

  virtual void replay(const pg_instruction& instruction, Arguments arguments) {
    run_alone(instruction, std::move(arguments));
  }
  void run_alone(const pg_instruction& instruction, Arguments arguments) {
    arguments.transfers.clear();
    pg_receipt receipt{};
    const pg_handle alone = inner().prepare({&instruction, 1, kMaxPrefillRows});
    inner().execute(alone, arguments.view(), {&receipt, 1});
    inner().discard(alone);
  }
  [[nodiscard]] static pg_state& state_of(const pg_instruction& step, Arguments& arguments,
                                          std::size_t sequence = 0) {
    return arguments.states[sequence * arguments.view().state_count + step.state];
  }

  Recording* now_ = nullptr;

 private:
  std::map<pg_handle, Recording> recordings_;
  pg_handle last_ = 0;
};

struct FrozenAddress final : Replayer {
  using Replayer::Replayer;
  void release(pg_handle /*handle*/) noexcept override {}
  void replay(const pg_instruction& instruction, Arguments arguments) override {
    if (instruction.op == PG_DO_GDN_STEP)
      state_of(instruction, arguments) = state_of(instruction, now_->first_run.value());
    run_alone(instruction, arguments);
  }
};

struct FrozenScalar final : Replayer {
  using Replayer::Replayer;
  void replay(const pg_instruction& instruction, Arguments arguments) override {
    if (instruction.op == PG_DO_ROPE)
      arguments.positions.front() = now_->first_run.value().positions.front();
    run_alone(instruction, arguments);
  }
};

// A small pass's results go to the memory that a larger one has since replaced.
struct Regrown final : Replayer {
  using Replayer::Replayer;
  void replay(const pg_instruction& instruction, Arguments arguments) override {
    if (instruction.op != PG_DO_SILU_GATE || !now_->has_grown ||
        arguments.tokens.size() > kMaxDecodeRows)
      run_alone(instruction, arguments);
  }
};

struct PaddingRows final : Replayer {
  using Replayer::Replayer;
  void replay(const pg_instruction& instruction, Arguments arguments) override {
    run_alone(instruction, arguments);
    if (instruction.op != PG_DO_GDN_STEP || arguments.tokens.size() >= now_->most_rows ||
        arguments.sequences.front().commit == 0)
      return;
    pg_instruction padding = instruction;
    padding.output_count = 0;
    arguments.states.resize(arguments.view().state_count);
    arguments.sequences = {{0, 1, 1, 1}};
    run_alone(padding, arguments);
  }
};

// It has as many pages as the first run's sequence needed.
struct NarrowTable final : Replayer {
  using Replayer::Replayer;
  void replay(const pg_instruction& instruction, Arguments arguments) override {
    const pg_slice& first = now_->first_run.value().sequences.front();
    pg_instruction narrow = instruction;
    if (narrow.op == PG_DO_ATTN_STEP && narrow.window == 0)
      narrow.window = round_up(first.past + first.rows, PG_KEY_PAGE);
    run_alone(narrow, arguments);
  }
};

struct TwoRoundings final : Replayer {
  using Replayer::Replayer;
  void replay(const pg_instruction& instruction, Arguments arguments) override {
    const std::uint32_t length =
        arguments.sequences.front().past + arguments.sequences.front().rows;
    if (instruction.op == PG_DO_ATTN_STEP && instruction.window == 0 &&
        (length + 1) % PG_KEY_PAGE == 0)
      state_of(instruction, arguments).capacity = length + 1;
    run_alone(instruction, arguments);
  }
};

// A run from which nothing is read is not waited for, and by then its tokens are the next run's.
struct ReusedSource final : ForwardingTarget {
  using ForwardingTarget::ForwardingTarget;
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    if (waiting && waiting->first == prepared) waiting->second.tokens.front() = arguments.tokens[0];
    finish();
    if (arguments.transfer_count != 0) return inner().execute(prepared, arguments, receipts);
    waiting = {prepared, Arguments::copy_of(arguments)};
    count = receipts.size();
  }
  void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) override {
    finish();
    inner().read(buffer, offset, to);
  }
  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override {
    finish();
    inner().copy(to, to_offset, from, from_offset, bytes);
  }
  void release(pg_handle /*handle*/) noexcept override {}
  void discard(pg_handle /*prepared*/) noexcept override {}
  void finish() {
    std::vector<pg_receipt> receipts(count);
    if (const auto late = std::exchange(waiting, std::nullopt))
      inner().execute(late->first, late->second.view(), receipts);
  }

  std::optional<std::pair<pg_handle, Arguments>> waiting;
  std::size_t count = 0;
};

// Unless a transfer comes between them, layer 1's gate overtakes the product that it reads.
struct MissingBarrier final : Replayer {
  using Replayer::Replayer;
  void replay(const pg_instruction& instruction, Arguments arguments) override {
    const std::size_t at = &instruction - now_->instructions.data();
    const auto overtakes = [&](std::size_t place) {
      return place > 0 && place < now_->instructions.size() &&
             now_->instructions[place].op == PG_DO_SILU_GATE &&
             now_->instructions[place].layer == 1 &&
             now_->instructions[place - 1].op == PG_DO_GEMV &&
             std::ranges::count(arguments.transfers, place, &pg_transfer::after) == 0;
    };
    run_alone(now_->instructions[overtakes(at + 1) ? at + 1
                                 : overtakes(at)   ? at - 1
                                                   : at],
              arguments);
  }
};

// It keeps its own length for each cache, and that counts the rows of a draft that was rejected.
struct ReplayAfterRollback final : Replayer {
  using Replayer::Replayer;
  void replay(const pg_instruction& instruction, Arguments arguments) override {
    pg_slice& slice = arguments.sequences.front();
    if (instruction.op == PG_DO_ATTN_STEP && instruction.output_count != 0 &&
        instruction.window == 0) {
      const pg_state& state = state_of(instruction, arguments);
      const std::uint32_t reached =
          std::exchange(looked_to[state.buffer], slice.commit == 0 ? slice.past + slice.rows : 0);
      if (reached > slice.past && slice.past != 0 && reached + slice.rows <= state.capacity) {
        for (std::int32_t& position : std::span(arguments.positions).first(slice.rows))
          position += static_cast<std::int32_t>(reached - slice.past);
        slice.past = reached;
      }
    }
    run_alone(instruction, arguments);
  }

  std::map<pg_handle, std::uint32_t> looked_to;
};

}  // namespace

Mutant program_control() { return {.wrap = wrap_in<Replayer>, .in_programs = true}; }

std::vector<Mutant> program_mutants() {
  std::vector<Mutant> all{{.id = "F37",
                           .fault = "an address is frozen when a segment is recorded",
                           .wrap = wrap_in<FrozenAddress>,
                           .at = OpKind::kGdnStep},
                          {.id = "F38",
                           .fault = "a position is frozen when a segment is recorded",
                           .wrap = wrap_in<FrozenScalar>,
                           .at = OpKind::kRope},
                          {.id = "F39",
                           .fault = "a buffer is regrown under a recording",
                           .wrap = wrap_in<Regrown>,
                           .at = OpKind::kSiluGate},
                          {.id = "F40",
                           .fault = "padding rows write live state",
                           .wrap = wrap_in<PaddingRows>,
                           .at = OpKind::kGdnStep},
                          {.id = "F41",
                           .fault = "a table is as narrow as the first sequence",
                           .wrap = wrap_in<NarrowTable>,
                           .at = OpKind::kAttnStep},
                          {.id = "F42",
                           .fault = "a capacity is rounded in two ways",
                           .wrap = wrap_in<TwoRoundings>,
                           .at = OpKind::kAttnStep},
                          {.id = "F43",
                           .fault = "the source of a copy is reused before it is made",
                           .wrap = wrap_in<ReusedSource>,
                           .at = OpKind::kGdnStep},
                          {.id = "F44",
                           .fault = "a barrier is missing",
                           .wrap = wrap_in<MissingBarrier>,
                           .gate = "forward",
                           .at = OpKind::kSiluGate},
                          {.id = "F45",
                           .fault = "a recording is replayed after a rollback",
                           .wrap = wrap_in<ReplayAfterRollback>,
                           .at = OpKind::kAttnStep}};
  for (Mutant& mutant : all) mutant.in_programs = true;
  return all;
}

}  // namespace plangate::gates
