// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "gates/release/standing.h"
#include "gates/report/diff.h"

namespace plangate::gates {

// Adds the figures that both results have, and that differ. Requires a result of the same gate in
// each.
void compare_figures(const Standing& before, const Standing& after, Diff& diff);

}  // namespace plangate::gates
