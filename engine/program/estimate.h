// SPDX-License-Identifier: Apache-2.0
// A pass's time on a device that is not here. Every figure in it is modelled.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/program/program.h"

namespace plangate {

struct Estimate {
  // All the calls of one op in one role.
  struct Line {
    Role role;
    OpKind op;
    Executor executor = Executor::kTarget;
    double calls = 0;
    double bytes = 0;
    double seconds = 0;
    double packets = 0;
    double tile_packets = 0;  // Those of the inner loop.
    double tiles = 0;
  };

  // The line for that op, which is added if it is new.
  Line& line(Role role, OpKind op);
  [[nodiscard]] double seconds() const;
  [[nodiscard]] double bytes() const;

  std::string device;
  std::vector<Line> lines;
  double submissions = 0;
  double seconds_per_submission = 0;
  std::vector<std::string> advice;

  // The lines above are for single steps. This is the same pass in whole programs.
  struct Programs {
    double submissions;
    double seconds;
  };
  std::optional<Programs> programs;
};

// One matrix times some rows, in a submission of its own, as a graph has them.
struct Product {
  Layout layout;
  std::size_t rows;
  std::size_t planes;
};

// A pass of that many rows, on a device that only multiplies.
struct EstimatedPass {
  struct Launch {
    const Instruction* instruction;
    double
        share;  // How often it runs on average. A group is taken to get every row if it gets any.
  };

  EstimatedPass(const Plan& plan, std::size_t rows, std::size_t resident_bytes);
  EstimatedPass(const EstimatedPass&) = delete;
  EstimatedPass& operator=(const EstimatedPass&) = delete;

  Program program;
  std::vector<Launch> products;
  Program whole;               // On a device that supports every instruction.
  std::vector<Launch> others;  // What that device also runs.
};

}  // namespace plangate
