// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>

#include "engine/base/files.h"

namespace plangate::gates {

// Joins the shards of one run into a new folder, which appears whole. Gives the report. A folder
// that already holds that very report is left as it is, so a killed merge can be repeated.
// `since` is null, or what since_record gave.
Json merge_reports(std::span<const Path> shards, const Path& folder, const Json& since = {});

}  // namespace plangate::gates
