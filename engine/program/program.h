// SPDX-License-Identifier: Apache-2.0
// A plan, lowered: a flat list of instructions over numbered buffers. The runtime, the trace, the
// ledger, estimates and the `launches` gate all read it. docs/plan.md describes it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/include/plangate/plangate_program.h"
#include "engine/plan/plan.h"

namespace plangate {

// Values for each row of a pass, from the instruction that first names them to the last.
struct BufferSpec {
  [[nodiscard]] std::size_t bytes_for(std::size_t rows) const {
    return rows * row_bytes * std::max<std::size_t>(groups_of_a_row, 1);
  }

  std::size_t row_bytes = 0;
  // If not 0, groups share it: each row is in that many, and a group's rows lie together.
  std::size_t groups_of_a_row = 0;
  bool of_head = false;  // It has only the rows that want a prediction.
  std::size_t first_use = 0;
  std::size_t last_use = 0;
  std::size_t area = 0;  // Buffers that are never alive together share one.
};

// The buffers that outlive a routine. Each has the area of its own number.
enum FixedBuffer : std::size_t {
  kStreamBuffer,
  kHiddenBuffer,
  kLogitsBuffer,
  kBestBuffer,
  kTableBuffer,  // The constants of every instruction that has some.
  kFixedBuffers
};

// [rows][cols] at the start of a buffer, or of the group's part of it.
struct Operand {
  std::size_t buffer = 0;
  std::size_t cols = 0;
};

// A result as the trace shows it, and as the oracle reports it.
struct Tap {
  OpKind op;
  std::string label;
  Operand values;
};

// What an op needs beside its operands.
struct Attributes {
  std::size_t block = 0;    // hadamard's block, rope's head, or gather's run.
  float constant = 0;       // A norm's epsilon, or the gain of rope or scale.
  bool signs_last = false;  // hadamard multiplies after the transform, which undoes a rotation.
  std::vector<std::size_t> runs;  // gather's choice among the runs of all its inputs.
  InputFormat input;              // Of quantize, and of the products that read its codes.
  std::size_t plane = 0;          // The plane of those codes that a gemv reads.
  Expansion expansion = Expansion::kCore;
  std::size_t active = 0;  // The groups that route puts each row in.
  bool normalise = false;  // Their weights sum to 1.
  Nonlinearity activation = Nonlinearity::kSilu;
};

// Whether the target runs an instruction in a program, and otherwise why not.
enum class Placing { kInProgram, kUnsupported, kByPlan, kRouting, kTooLarge };

// kOps lists each op's operands.
struct Instruction {
  OpKind op;
  Role role;
  std::vector<Operand> inputs;
  std::vector<std::size_t> weights;  // Indices of the plan's tensors.
  std::vector<Operand> outputs;
  Attributes attributes;
  std::vector<Tap> taps;
  std::optional<std::size_t> state;  // The state of each sequence that it continues.
  std::optional<std::size_t> group;  // It runs on the rows that the last route put in this group.
  int layer = kNoLayer;
  Executor executor = Executor::kHost;  // Never kTargetOrHost.
  Placing placing = Placing::kByPlan;
  bool predicts = false;  // It runs on the rows that want a prediction.

  [[nodiscard]] bool is_on_host() const { return executor == Executor::kHost; }
  [[nodiscard]] bool in_program() const { return placing == Placing::kInProgram; }
  // Whether it is a launch of plangate_target.h, behind which the host runs its own steps too.
  [[nodiscard]] bool is_single_step() const { return !in_program() && (!is_on_host() || state); }
};

// Instructions [first, end), on one executor. On the target, it is one submission.
struct Segment {
  std::size_t first = 0;
  std::size_t end = 0;
  // Of a program: the buffers that go to the target before it, and come back after it.
  std::vector<std::size_t> uploads;
  std::vector<std::size_t> downloads;
  bool holds_logits = false;  // They come back only if they are wanted.
};

// What a sequence keeps for one instruction, where that instruction runs.
struct StateSpec {
  OpKind op;
  Role role;
  int layer;
  Executor executor;
  bool in_draft_head;
  bool by_position;  // It keeps each position apart, and so can be cut back.
  KvType kv;
  AttentionConfig attention;
  GdnConfig gdn;
  std::size_t window = 0;
  std::size_t ring = 0;  // With a window: position p is kept in slot p % ring.
  bool in_program = false;
};

// The parts of a program. Each is a pass of its own.
enum class Routine {
  kLayers,  // Tokens, to normed states in the stream; and then some of those, to predictions.
  kCommit,  // The steps alone, on the rows that a look kept.
  kDraft,   // Tokens and hidden states, to the same. Empty unless the plan uses a draft head.
};
constexpr auto enum_names(Routine /*unused*/) { return names("layers", "commit", "draft"); }

struct Program {
  [[nodiscard]] const std::vector<Segment>& segments(Routine routine) const {
    return routines.at(static_cast<std::size_t>(routine));
  }
  [[nodiscard]] std::span<const Instruction> of(const Segment& segment) const {
    return std::span(instructions).subspan(segment.first, segment.end - segment.first);
  }
  [[nodiscard]] std::span<const Instruction> of(Routine routine) const {
    const std::vector<Segment>& all = segments(routine);
    return of(all.empty() ? Segment{} : Segment{all.front().first, all.back().end});
  }
  // To the target, for a pass through the layers and the head.
  [[nodiscard]] std::size_t submissions() const;

  std::vector<Instruction> instructions;
  std::vector<std::vector<Segment>> routines;
  std::vector<BufferSpec> buffers;
  std::vector<std::size_t> areas;  // The bytes of each, for one row.
  std::vector<StateSpec> states;
};

// Whether plangate_target.h has a launch for it.
[[nodiscard]] inline bool has_single_step(const Instruction& instruction) {
  if (instruction.op == OpKind::kLmHead) return instruction.inputs.size() == 3;
  return facts_of(instruction.op).executor != Executor::kHost &&
         instruction.role != Role::kLocalAttn;
}

// What a target can be given.
struct Reach {
  std::function<bool(OpKind)> serves;                   // As a single step, if it is optional.
  std::function<bool(const pg_instruction&)> supports;  // In a program. Empty if it has none.
  std::size_t resident_bytes = ~std::size_t{0};
  std::size_t buffer_bytes = ~std::size_t{0};
};

// The phase matters only if the plan's components differ. Requires a valid plan.
[[nodiscard]] Program lower(const Plan& plan, Phase phase, const Reach& reach);

// The bytes of weights that the instruction reads whole.
[[nodiscard]] std::size_t weight_bytes(const Plan& plan, const Instruction& instruction);

}  // namespace plangate
