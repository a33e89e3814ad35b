// SPDX-License-Identifier: Apache-2.0
// Walks a program's segments, for one pass at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/contract/forward.h"
#include "engine/host/host_target.h"
#include "engine/host/ops.h"
#include "engine/program/ledger.h"
#include "engine/runtime/segments.h"
#include "engine/runtime/weights.h"
#include "engine/target/state.h"

namespace plangate {

// What the runtime reads and writes of one sequence.
struct SequenceData {
  // The rows that a step read in a look, kept until some of them are committed.
  struct Kept {
    std::size_t cols = 0;
    std::vector<float> values;
  };

  std::vector<LayerState> states;         // As the program's.
  std::vector<std::array<Kept, 3>> kept;  // For each state, and each input of its step.
  std::size_t reached = 0;                // The states have been written up to this position.
  Forward::Observer observer;
};

class Runtime {
 public:
  // The rows of a pass that want a prediction, which ascend, and where it goes.
  struct Head {
    std::span<const std::size_t> rows;
    float* logits = nullptr;
    Token* best = nullptr;
    bool keep_logits = false;  // Otherwise they may be left unwritten.
  };

  Runtime(const Pack& pack, Target& target, ThreadPool& pool, const HostKernels& kernels);

  [[nodiscard]] const Program& program(Phase phase) const {
    return phase == Phase::kPrompt ? programs_.back() : programs_.front();
  }
  [[nodiscard]] std::vector<LayerState> allocate_states(std::size_t positions);

  // A pass is `begin`, each sequence's rows, and then `run`.
  void begin(Phase phase);
  // With parents, they are a tree, which steps keep and do not commit.
  void add_rows(SequenceData& sequence, std::size_t past, std::span<const Token> tokens,
                std::span<const std::int32_t> parents = {});
  [[nodiscard]] std::size_t rows() const { return arguments_.tokens.size(); }
  // `hidden` is the draft head's input: [rows][hidden].
  void run(Routine routine, const Head& head, const float* hidden = nullptr);
  // [rows][hidden], until the next pass. Requires a plan that uses a draft head.
  [[nodiscard]] std::span<const float> stream() const;

  Ledger ledger;
  std::optional<Profile> profile;  // A whole program's time goes to its first instruction.

 private:
  // Whose a row is, and the position that the trace gives it.
  struct Origin {
    const SequenceData* sequence;
    std::size_t position;
  };
  // What a tapped instruction of a program wrote.
  struct Tapped {
    std::size_t at;
    std::array<std::vector<std::uint8_t>, PG_MAX_OPERANDS> outputs;
  };

  [[nodiscard]] Target& executor(Executor which) {
    return which == Executor::kTarget ? target_ : host_;
  }
  void encode_programs();
  void assign_groups(std::span<const std::uint32_t> chosen, std::size_t each);
  [[nodiscard]] Bound bind(std::size_t at) const;
  void make_resident(const Segment& segment);

  void run_on_host(std::size_t at);
  void submit(const Segment& segment);
  void keep_looked_rows(const Bound& step);
  void execute(const Segment& segment);
  void move_buffer(std::size_t buffer, std::size_t after, bool to_host);
  void move_kept_rows(std::size_t at, std::size_t after);
  void tap(std::size_t at, std::size_t after, Tapped& into);

  void trace(std::size_t at, const Bound& bound) const;
  void timed(const Instruction& instruction, const auto& work);

  const Plan& plan_;
  Target& target_;
  HostTarget host_;
  HostOps host_ops_;
  std::vector<Program> programs_;                     // As the plan's phases.
  std::vector<std::vector<pg_instruction>> encoded_;  // Likewise.
  std::vector<std::uint8_t> tables_;
  Weights weights_;
  PreparedSegments prepared_;
  std::vector<Scratch<std::uint8_t>> scratch_;

  // The pass in hand.
  Phase phase_ = Phase::kPrompt;
  Component component_ = Component::kDecode;
  std::span<const Instruction> instructions_;
  std::span<const pg_instruction> codes_;
  std::vector<std::uint8_t*> areas_;
  Head head_;
  bool observed_ = false;
  Arguments arguments_;
  pg_arguments view_{};
  std::vector<SequenceData*> sequences_;
  std::vector<Origin> origins_;

  std::vector<pg_op> ops_;
  std::vector<std::size_t> sources_;  // The instruction of each op.
  std::vector<pg_receipt> receipts_;
};

// Moves those rows, which ascend, to the front.
void select_rows(float* values, std::size_t cols, std::span<const std::size_t> chosen);

}  // namespace plangate
