// SPDX-License-Identifier: Apache-2.0
// A run's arguments on the wire, for both ends of the worker protocol.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "engine/target/instruction.h"
#include "engine/target/worker/wire.h"

namespace plangate::wire {

void write_arguments(const pg_arguments& arguments, Writer& request);
// Transfers point into the request, or for the host into `results`. Refuses what is not well
// formed.
[[nodiscard]] Arguments read_arguments(Reader& request,
                                       std::deque<std::vector<std::uint8_t>>& results);
[[nodiscard]] std::vector<pg_instruction> read_instructions(Reader& request);

}  // namespace plangate::wire
