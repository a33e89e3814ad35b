// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <optional>
#include <vector>

#include "gates/launch/case_file.h"
#include "gates/launch/rig.h"

namespace plangate::gates {

// Requires at least one launch.
[[nodiscard]] std::vector<Launch> last_submission(const std::vector<Launch>& history);

// Runs a case on a fresh target, and gives its first fault.
[[nodiscard]] std::optional<Fault> run_case(const Case& subject, const TargetOpener& open,
                                            ThreadPool& pool);

struct Shrunk {
  Case smallest;
  // Of the smallest case. Nothing if the fault would not show again, which leaves the case as it
  // was.
  std::optional<Fault> fault;
  bool steady = false;  // One run of it fails, and a second gives the same wrong bits.
};

// `history` ends with the submission that failed. Looks for the fewest launches, rows, columns and
// values that still fail on a fresh target, for up to `seconds`.
[[nodiscard]] Shrunk shrink(const std::vector<Launch>& history, std::optional<int> tolerance_bits,
                            const TargetOpener& open, ThreadPool& pool, double seconds);

}  // namespace plangate::gates
