// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "bench/result.h"

namespace plangate::gates {

// The table, and charts of speed against rows and against depth, with the machine's limits.
[[nodiscard]] std::string bench_page(const bench::Result& result);

}  // namespace plangate::gates
