// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "engine/target/target.h"

namespace plangate {

// Outputs start as this byte. As a float it is huge, so adding to it shows too.
inline constexpr std::uint8_t kPoisonByte = 0x7b;
// This surrounds arrays and fills unused state. As a float or a half it is NaN, so reading it
// shows.
inline constexpr std::uint8_t kGuardByte = 0xff;

// Where an op's arrays lie. Amid guard bytes they are aligned only to their element, and keep their
// addresses from launch to launch, as the engine's do.
enum class Placement { kAmidGuardBytes, kEndAtFence, kStartAtFence };

// The layer label chooses, as it reaches a worker and a replay case and no result depends on it.
constexpr Placement placement_for(int layer) {
  return layer % 2 != 0   ? Placement::kEndAtFence
         : layer % 4 == 0 ? Placement::kAmidGuardBytes
                          : Placement::kStartAtFence;
}

// A block's only tensor, if it has this name, is moved so that it ends at a fence. It must end on a
// multiple of FencedPages::kFenceBytes.
inline constexpr std::string_view kFencedTensorName = "a case's tensor, before a guard page";

// Runs every call on copies of its arrays, with its outputs poisoned, and spoils the copies when it
// returns. A write outside the outputs, or a read of a guard page, is refused as `target-overrun`,
// and changed floating-point modes as `target-float-mode`.
[[nodiscard]] std::unique_ptr<Target> with_guards(std::unique_ptr<Target> target);

// Fills each new buffer with guard bytes, since fresh memory is usually zeros, which hide a read.
[[nodiscard]] std::unique_ptr<Target> with_poisoned_buffers(std::unique_ptr<Target> target);

}  // namespace plangate
