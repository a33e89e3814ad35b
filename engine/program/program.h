// SPDX-License-Identifier: Apache-2.0
// A plan, lowered: a flat list of instructions over numbered buffers. The runtime, the trace, the
// ledger, estimates and the `launches` gate all read it. docs/plan.md describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/plan/plan.h"

namespace plangate {

// Values for each row of a pass, from the instruction that first names them to the last.
struct BufferSpec {
  std::size_t row_bytes = 0;
  // If not 0, groups share it: each row is in that many, and a group's rows lie together.
  std::size_t groups_of_a_row = 0;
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

  // Whether it is a launch of the target interface, behind which the host runs its own steps too.
  [[nodiscard]] bool is_submitted() const { return executor == Executor::kTarget || state; }
};

// Instructions [first, end), on one executor. If they are submitted, it is one submission.
struct Segment {
  std::size_t first = 0;
  std::size_t end = 0;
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
};

// The parts of a program, which run on different rows.
enum class Routine {
  kLayers,  // Tokens, to normed states in the stream.
  kHead,    // The stream, to logits and the best token.
  kCommit,  // The steps alone, on the rows that a look kept.
  kDraft,   // Tokens and hidden states, to the stream. Empty unless the plan uses a draft head.
};
constexpr auto enum_names(Routine /*unused*/) { return names("layers", "head", "commit", "draft"); }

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

// Whether a target has an op that it may lack.
using Serves = std::function<bool(OpKind)>;

// kHost or kTarget.
[[nodiscard]] Executor executor_of(const Step& step, const Serves& serves);
// The phase matters only if the plan's components differ. Requires a valid plan.
[[nodiscard]] Program lower(const Plan& plan, Phase phase, const Serves& serves);

// The bytes of weights that the instruction reads whole.
[[nodiscard]] std::size_t weight_bytes(const Plan& plan, const Instruction& instruction);

}  // namespace plangate
