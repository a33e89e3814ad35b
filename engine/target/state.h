// SPDX-License-Identifier: Apache-2.0
// One layer's KV cache or recurrent state, in a buffer of whichever target runs its step.
#pragma once

#include <array>
#include <cstddef>

#include "engine/contract/forward.h"
#include "engine/program/program.h"
#include "engine/target/op.h"
#include "engine/target/target.h"

namespace plangate {

// An attn_step or gdn_step with only its shape set, for a state of that many positions.
[[nodiscard]] pg_op step_shape(const StateSpec& spec, std::size_t positions);

// A state's two arrays, in the order of docs/numerics.md, after `positions` positions.
[[nodiscard]] std::array<StateArray, 2> read_state(Target& owner, const pg_op& shape,
                                                   pg_handle buffer, std::size_t positions);

struct LayerState {
  LayerState(Target& target, const StateSpec& spec, std::size_t positions)
      : owner(&target),
        shape(step_shape(spec, positions)),
        ring(spec.ring),
        buffer(target, target.alloc(state_bytes(shape))) {}

  [[nodiscard]] pg_state as_argument() const {
    return {buffer.get(), shape.kind == PG_ATTN_STEP ? shape.attn.capacity : 0};
  }
  // Whether it still has all that follows `positions` positions, having been written up to
  // `reached`.
  [[nodiscard]] bool holds(std::size_t positions, std::size_t reached) const;
  [[nodiscard]] std::array<StateArray, 2> read(std::size_t positions) const {
    return read_state(*owner, shape, buffer.get(), positions);
  }
  // Copies what matters after `positions` positions, without leaving the target. The two may
  // differ in capacity.
  void copy_from(const LayerState& other, std::size_t positions) const;

  Target* owner;
  pg_op shape;
  std::size_t ring;
  Owned buffer;
};

}  // namespace plangate
