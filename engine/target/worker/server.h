// SPDX-License-Identifier: Apache-2.0
#pragma once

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
};

// Serves the worker protocol on standard input and output until the input ends. From the start,
// whatever else is printed to standard output goes to standard error.
void serve_worker(const WorkerOpener& open, const WorkerOptions& options);

}  // namespace plangate
