// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/open/model_options.h"

namespace plangate {

void add_experiment_commands(const Command& program, const Services& services);

}  // namespace plangate
