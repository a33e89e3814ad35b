// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "bench/result.h"
#include "gates/report/diff.h"

namespace plangate::gates {

// Adds a ratio for each row that both have, and whatever else differs.
void compare_results(const bench::Result& before, const bench::Result& after, Diff& diff);

}  // namespace plangate::gates
