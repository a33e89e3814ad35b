// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/open/model_options.h"

namespace plangate {

// The fixtures, the oracles and the targets of the whole program.
[[nodiscard]] const Services& all_services();

}  // namespace plangate
