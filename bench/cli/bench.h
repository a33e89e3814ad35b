// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "bench/timer.h"
#include "engine/cli/model_flags.h"

namespace plangate {

// `services` must outlive the command.
void add_bench_command(const Command& program, const Services& services, bench::Audit audit);

}  // namespace plangate
