// SPDX-License-Identifier: Apache-2.0
#include "engine/program/program.h"

namespace plangate {

std::size_t Program::submissions() const {
  std::size_t count = 0;
  for (const Routine routine : {Routine::kLayers, Routine::kHead}) {
    for (const Segment& segment : segments(routine))
      count += instructions[segment.first].executor == Executor::kTarget ? 1 : 0;
  }
  return count;
}

Executor executor_of(const Step& step, const Serves& serves) {
  if (step.executor != Executor::kTargetOrHost) return step.executor;
  return serves(step.op) ? Executor::kTarget : Executor::kHost;
}

// A commit is not charged again for the weights that its look has read.
std::size_t weight_bytes(const Plan& plan, const Instruction& instruction) {
  std::size_t bytes = 0;
  for (const std::size_t weight : instruction.weights)
    bytes += plan.tensors[weight].layout().bytes();
  return instruction.outputs.empty() ? 0 : bytes;
}

}  // namespace plangate
