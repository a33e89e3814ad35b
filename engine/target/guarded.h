// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstdint>
#include <memory>

#include "engine/target/target.h"

namespace plangate {

// Outputs start as this byte. As a float it is huge, so adding to it shows too.
inline constexpr std::uint8_t kPoisonByte = 0x7b;
// This surrounds arrays and fills unused state. As a float or a half it is NaN, so reading it
// shows.
inline constexpr std::uint8_t kGuardByte = 0xff;

// Runs every op on copies of its arrays, between guard bytes and with its outputs poisoned, and
// refuses a write anywhere else as `target-overrun`. Each array keeps its address from launch to
// launch, as the engine's do.
[[nodiscard]] std::unique_ptr<Target> with_guards(std::unique_ptr<Target> target);

}  // namespace plangate
