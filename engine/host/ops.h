// SPDX-License-Identifier: Apache-2.0
// The host's version of each instruction that is neither a step nor a quantised product.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/base/pages.h"
#include "engine/base/thread_pool.h"
#include "engine/container/tiles.h"
#include "engine/host/kernels.h"
#include "engine/target/instruction.h"

namespace plangate {

struct HostOps {
  HostOps(const HostKernels& math, ThreadPool& threads)
      : kernels(math), pool(threads), decoded(threads.size()) {}

  // The positions have changed.
  void begin_pass() { angles_of.reset(); }
  // Requires its weights, and that it is not a route.
  void run(const Bound& bound);
  // Gives the experts that it chose: [rows][active].
  std::span<const std::uint32_t> route(const Bound& bound, const Routing& rule);

  const HostKernels& kernels;
  ThreadPool& pool;

  // Scratch for single ops.
  std::vector<CodeRow> decoded;
  Scratch<float> floats;
  Scratch<std::uint32_t> chosen;
  // [rows][cosines, then sines], kept for all the layers that have these frequencies and this gain.
  Scratch<float> angles;
  std::optional<std::pair<const float*, float>> angles_of;
};

// What a tap shows of that output, once the instruction has run: [rows][cols]. Codes are shown as
// the values that they stand for.
[[nodiscard]] std::vector<float> tapped_values(const Bound& bound, std::size_t output);

}  // namespace plangate
