// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/target/target.h"

namespace plangate {

struct WorkerCommand {
  std::vector<std::string> arguments;
  double timeout_seconds = 20;       // Of silence.
  bool guarded = false;              // Asks the worker for with_guards on its side of the pipe.
  double products_per_second = 2e7;  // A request gets a second more for each this many.
};

// A target in another process, or on another machine. Once its worker has crashed, hung or written
// nonsense, every call repeats that refusal.
[[nodiscard]] std::unique_ptr<Target> open_worker(const WorkerCommand& command,
                                                  const TargetSetup& setup);

// Whether the refusal is the target's own fault, rather than a fair answer to what was asked.
[[nodiscard]] bool is_target_fault(Reason reason);
// Whether plangate itself ran out of memory, which says nothing of a target. When a target reports
// that it did, the detail starts by naming it.
[[nodiscard]] bool is_own_shortage(const Refusal& refusal);

}  // namespace plangate
