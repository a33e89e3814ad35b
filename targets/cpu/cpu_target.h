// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "engine/target/target.h"

namespace plangate::cpu {

// Every op, on this processor's cores. Refuses an instruction set that it lacks.
[[nodiscard]] std::unique_ptr<Target> open_target(Isa isa, ThreadPool& pool);

// The instruction set that "cpu" or "cpu:NAME" stands for; nothing for any other text.
[[nodiscard]] std::optional<Isa> isa_named_by(std::string_view spec);

}  // namespace plangate::cpu
