// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/base/files.h"

namespace plangate::gates {

// Judges a finished report again under `policy_file`, and runs nothing. Gives the report. Refuses a
// policy that differs from the one that was run in more than its waivers.
Json apply_waivers(const Path& folder, const Path& policy_file);

}  // namespace plangate::gates
