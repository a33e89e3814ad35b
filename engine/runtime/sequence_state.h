// SPDX-License-Identifier: Apache-2.0
// One layer's KV cache or recurrent state, in a buffer of whichever target runs its step.
#pragma once

#include <array>
#include <cstddef>

#include "engine/contract/forward.h"
#include "engine/target/op.h"
#include "engine/target/target.h"

namespace plangate {

struct LayerState {
  // `shape` is an attn_step or gdn_step with only its shape set.
  LayerState(Target& target, const pg_op& step_shape)
      : owner(&target), shape(step_shape), buffer(target, target.alloc(state_bytes(step_shape))) {}

  // Copies what matters after `positions` positions, without leaving the target. The two may
  // differ in capacity.
  void copy_from(const LayerState& other, std::size_t positions) const;

  Target* owner;
  pg_op shape;
  Owned buffer;
};

// The two arrays of a step's state, in the order of docs/numerics.md, after `positions` positions.
[[nodiscard]] std::array<StateArray, 2> read_state(Target& target, const pg_op& step,
                                                   std::size_t positions);

}  // namespace plangate
