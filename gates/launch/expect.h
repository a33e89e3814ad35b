// SPDX-License-Identifier: Apache-2.0
// Asks the exact oracle what a launch should give.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "engine/base/thread_pool.h"
#include "gates/launch/launch.h"

namespace plangate::gates {

struct Checking {
  // A matrix with more products than this gets one seeded row checked in each panel. That row
  // crosses every tile of the panel.
  double sample_above = std::numeric_limits<double>::infinity();
  std::uint64_t seed = 0;
  // Also derive bounds for hardware whose floats have this many significant bits.
  std::optional<int> tolerance_bits;
};

void fill_expected(Launch& launch, const Checking& checking, ThreadPool& pool);

}  // namespace plangate::gates
