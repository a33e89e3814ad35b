// SPDX-License-Identifier: Apache-2.0
// The host's version of each instruction that is not submitted to a target.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/pages.h"
#include "engine/base/thread_pool.h"
#include "engine/container/tiles.h"
#include "engine/host/frame.h"
#include "engine/host/kernels.h"

namespace plangate {

struct HostOps {
  HostOps(const HostKernels& math, ThreadPool& threads)
      : kernels(math), pool(threads), decoded(threads.size()) {}

  // The frame's positions have changed.
  void begin_pass() { angles_of.reset(); }
  void run(const Instruction& instruction, Frame& frame);

  const HostKernels& kernels;
  ThreadPool& pool;

  // Scratch for single ops.
  std::vector<CodeRow> decoded;
  Scratch<float> floats;
  Scratch<std::uint32_t> chosen;
  // [rows][cosines, then sines], kept for all the layers that have these frequencies and this gain.
  Scratch<float> angles;
  std::optional<std::pair<std::size_t, float>> angles_of;
};

// What a tap of an instruction that has just run shows: [rows][cols]. Codes are shown as the values
// that they stand for.
[[nodiscard]] std::vector<float> tapped_values(const Instruction& instruction, const Tap& tap,
                                               const Frame& frame);

}  // namespace plangate
