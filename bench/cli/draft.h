// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/cli/model_flags.h"

namespace plangate {

void add_draft_command(const Command& program, const Services& services);

}  // namespace plangate
