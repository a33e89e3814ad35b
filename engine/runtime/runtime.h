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

  std::vector<LayerState> states;                           // As the program's.
  std::vector<std::array<Kept, StepArrays::kInputs>> kept;  // For each state.
  std::size_t reached = 0;  // The states have been written up to this position.
  Forward::Observer observer;
};

class Runtime {
 public:
  Runtime(const Pack& pack, Target& target, ThreadPool& pool, const HostKernels& kernels);

  [[nodiscard]] const Program& program(Phase phase) const {
    return phase == Phase::kPrompt ? programs_.back() : programs_.front();
  }
  [[nodiscard]] std::vector<LayerState> allocate_states(std::size_t positions);

  // A pass is `begin`, each sequence's rows, and then routines.
  void begin(Phase phase);
  // With parents, they are a tree, which steps keep and do not commit.
  void add_rows(SequenceData& sequence, std::size_t past, std::span<const Token> tokens,
                std::span<const std::int32_t> parents = {});
  [[nodiscard]] std::size_t rows() const { return frame_.rows; }
  // Leaves only those rows of the stream, which ascend.
  void narrow(std::span<const std::size_t> chosen);
  // `hidden` is [rows][hidden].
  void run_draft(const float* hidden);
  // Where the target searches the logits itself, it leaves them unwritten unless they are kept.
  void run_head(float* logits, Token* best, bool keep_logits);
  void run(Routine routine);
  // [rows][hidden], until the next pass.
  [[nodiscard]] std::span<const float> stream() const;

  Ledger ledger;
  std::optional<Profile> profile;

 private:
  // One sequence's rows of the pass.
  struct Slice {
    SequenceData* sequence;
    std::size_t first;
    std::size_t rows;
    std::size_t past;
    bool commits;
  };
  // Whose a row is, and the position that the trace gives it.
  struct Origin {
    const SequenceData* sequence;
    std::size_t position;
  };

  [[nodiscard]] Target& executor(Executor which) {
    return which == Executor::kTarget ? target_ : host_;
  }
  void run_on_host(const Instruction& instruction);
  void submit(std::span<const Instruction> segment);
  [[nodiscard]] pg_op product(const Instruction& instruction) const;
  [[nodiscard]] pg_op step(const Instruction& instruction, const Slice& slice) const;
  void trace(const Instruction& instruction) const;
  void timed(const Instruction& instruction, const auto& work);

  const Plan& plan_;
  Target& target_;
  HostTarget host_;
  HostOps host_ops_;
  std::vector<Program> programs_;  // As the plan's phases.
  Weights weights_;
  std::vector<Scratch<std::uint8_t>> areas_;

  Frame frame_;
  Phase phase_ = Phase::kPrompt;
  Component component_ = Component::kDecode;
  bool observed_ = false;
  bool keep_logits_ = true;
  std::vector<Slice> slices_;
  std::vector<Origin> origins_;
  std::vector<std::int32_t> parents_;  // Counted within each slice.

  std::vector<pg_op> ops_;
  std::vector<const Instruction*> sources_;  // Of each op.
  std::vector<pg_receipt> receipts_;
};

// Moves those rows, which ascend, to the front.
void select_rows(float* values, std::size_t cols, std::span<const std::size_t> chosen);

}  // namespace plangate
