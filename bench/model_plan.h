// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/open/model_options.h"

namespace plangate::bench {

// A fixture's kinds are known without packing it, which at 27B takes a minute and 7 GB.
[[nodiscard]] Plan plan_of(const ModelOptions& options, const Services& services);

}  // namespace plangate::bench
