// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>

#include "engine/import/source.h"

namespace plangate::experiments {

// Does the TuningJob in `folder`, holding one layer at a time, and keeps the layers already there.
void tune(const Source& source, const Path& folder, std::size_t threads);

}  // namespace plangate::experiments
