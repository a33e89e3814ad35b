// SPDX-License-Identifier: Apache-2.0
// The commands that time a model. `services` must outlive them.
#pragma once

#include <functional>
#include <string>

#include "bench/result.h"
#include "bench/timer.h"
#include "engine/cli/model_flags.h"

namespace plangate {

using BenchPage = std::function<std::string(const bench::Result&)>;

void add_bench_command(const Command& program, const Services& services, bench::Audit audit,
                       BenchPage page);
void add_draft_command(const Command& program, const Services& services);
void add_estimate_command(const Command& program, const Services& services);

}  // namespace plangate
