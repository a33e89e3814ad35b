// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <vector>

#include "gates/mutants/catalogue.h"

namespace plangate::gates {

// In order of id.
[[nodiscard]] std::vector<Mutant> all_mutants();

struct Trial {
  std::string gate;  // The first that failed. Empty if the mutant survived.
  Failure failure;
  // Whether a limit of 5e-4 on normalised mean squared error would have caught it, on uniform
  // inputs at round sizes, for 1 and 8 rows of each op.
  bool nmse_caught = false;
};

// Runs the gates that involve a target, on the CPU with the mutant planted, until one fails.
[[nodiscard]] Trial try_mutant(const Mutant& mutant, const Pack& pack, const Options& options,
                               ThreadPool& pool);

}  // namespace plangate::gates
