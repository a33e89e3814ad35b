// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "engine/target/target.h"

namespace plangate {

using WorkerOpener = std::function<std::unique_ptr<Target>(
    const std::string& plan_json, const Path& kernels_dir, std::size_t threads)>;

struct WorkerOptions {
  bool share_memory = true;
  bool emulated = false;  // An emulator runs this worker, which the target itself cannot know.
  int in = 0;             // The descriptors of the requests, and of the replies.
  int out = 1;
  std::chrono::duration<double, std::milli>
      delay{};  // Added to each submission, as a device would.
};

// Serves the worker protocol until its input ends. If the replies go to standard output, whatever
// else is printed there goes to standard error.
void serve_worker(const WorkerOpener& open, const WorkerOptions& options);

}  // namespace plangate
