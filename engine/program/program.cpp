// SPDX-License-Identifier: Apache-2.0
#include "engine/program/program.h"

namespace plangate {

std::size_t Program::submissions() const {
  return std::ranges::count_if(segments(Routine::kLayers), [&](const Segment& segment) {
    return !instructions[segment.first].is_on_host();
  });
}

// A commit is not charged again for the weights that its look has read.
std::size_t weight_bytes(const Plan& plan, const Instruction& instruction) {
  std::size_t bytes = 0;
  for (const std::size_t weight : instruction.weights)
    bytes += plan.tensors[weight].layout().bytes();
  return instruction.outputs.empty() ? 0 : bytes;
}

}  // namespace plangate
