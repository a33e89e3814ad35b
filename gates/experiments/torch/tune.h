// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <string>

#include "engine/import/source.h"

namespace plangate::experiments {

// Does the TuningJob in `folder`, holding one layer at a time, and keeps the layers already there.
// It holds the job's lock, and writes only while the folder's settings_hash is `settings`; if that
// is empty, the one found at the start.
void tune(const Source& source, const Path& folder, const std::string& settings,
          std::size_t threads);

}  // namespace plangate::experiments
