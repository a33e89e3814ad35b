// SPDX-License-Identifier: Apache-2.0
// Writes a program's instructions. It knows how a plan's products run, and nothing of its layers.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/program/program.h"

namespace plangate {

class ProgramBuilder {
 public:
  // The plan and `reach` must outlive it.
  ProgramBuilder(const Plan& plan, Phase phase, const Reach& reach);

  // What the next instructions belong to.
  struct Place {
    int layer = kNoLayer;
    std::string name;                  // Labels the taps that have no label of their own.
    std::optional<std::size_t> group;  // See Instruction.
    std::size_t groups_of_a_row = 0;
    bool predicts = false;
  };
  void enter(Place place);

  [[nodiscard]] Operand floats(std::size_t cols);
  // The tensor of that name, or its twin in a prompt.
  [[nodiscard]] std::size_t weight(std::string_view name) const;

  // Appends it, and taps its first output under that label. Gives that output.
  Operand add(Instruction instruction, std::string_view label = "");
  // Appends it with the taps that it has.
  void append(Instruction instruction);

  // Adds the host's work for those matrices times x, and holds back their launches. The results
  // exist after `submit`, which makes one submission of all that is held. A matrix that stands
  // alone writes to `into`, if that is given.
  std::vector<Operand> queue(Role role, std::span<const std::string> matrices, Operand x,
                             std::optional<Operand> into = {});
  void submit();
  // The plan's head, on those rows of the stream that want it.
  void predict();

  void end_routine();
  // Places the buffers.
  [[nodiscard]] Program finish();

  Program program;

 private:
  [[nodiscard]] Operand buffer(std::size_t cols, std::size_t row_bytes);
  [[nodiscard]] Executor wanted_executor(const Instruction& instruction) const;
  [[nodiscard]] Placing placing_of(const Instruction& instruction) const;
  [[nodiscard]] Instruction placed(Instruction instruction) const;
  [[nodiscard]] bool is_rotated(std::string_view matrix) const;
  [[nodiscard]] Operand rotate(Role role, Operand x);
  [[nodiscard]] std::vector<Operand> quantize(Role role, const std::string& matrix, Operand x);
  void queue_gemv(Instruction launch);

  const Plan& plan_;
  const Reach& reach_;
  std::map<std::string_view, std::size_t> weights_;
  std::map<std::string_view, const Fusion*> launches_;  // By their first matrix.
  Place place_;
  std::vector<Instruction> held_launches_;
  std::vector<Instruction> held_after_;
  // Each group has its own part of a buffer, so up to a submission they all take the same ones.
  std::vector<std::size_t> shared_buffers_;
  std::size_t shared_in_use_ = 0;
  std::size_t routine_start_ = 0;
};

}  // namespace plangate
