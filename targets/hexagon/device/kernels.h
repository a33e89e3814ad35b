// SPDX-License-Identifier: Apache-2.0
// The ops. Each gives false if it has no room to work in.
#pragma once

#include "targets/hexagon/device/objects.h"

namespace hexagon {

constexpr size_t kMaxRows = 1024;
constexpr size_t kMaxInputs = 32768;  // The widest panel must fit half of the scratch area.

bool gemv(const pg_gemv& op, size_t rows);
bool lm_head(pg_gemv op, size_t rows);
bool attn_step(const pg_attn& op, size_t rows, size_t window = 0);
bool gdn_step(const pg_gdn& op, size_t rows);

}  // namespace hexagon
