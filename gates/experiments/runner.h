// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "gates/experiments/workload.h"

namespace plangate::experiments {

inline constexpr std::string_view kReportFormat = "plangate.experiment-report";

[[nodiscard]] Json to_json(std::span<const ResolvedSetting> settings);

// Does every job that is absent or stale, and writes the report, which it also gives.
Json run_experiment(const Setup& setup);
// Adds those components' sensitivity to the report, running the experiment first if need be.
Json measure_sensitivity(const Setup& setup, std::span<const std::string> components);
[[nodiscard]] Json read_report(const Path& folder);

}  // namespace plangate::experiments
