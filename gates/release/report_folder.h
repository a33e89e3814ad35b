// SPDX-License-Identifier: Apache-2.0
// The files of `--report DIR`.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/core/files.h"

namespace plangate::gates {

inline constexpr std::string_view kReportFile = "report.json";
inline constexpr std::string_view kPolicyFile = "policy.yaml";
inline constexpr std::string_view kStatementFile = "signoff.json";
inline constexpr std::string_view kStatementSignatureFile = "signoff.json.minisig";
// There only while a run is unfinished.
inline constexpr std::string_view kWorkFolder = ".unfinished";

// Refuses a folder that has been signed off, or in which a report would replace files that are not
// an earlier one's.
void check_replaceable(const Path& folder, std::string_view policy);
// So that a run which is killed does not leave an earlier one's verdict.
void remove_report(const Path& folder);
// report.json is the last to appear. `policy` is its text, or empty.
void write_report(const Path& folder, const Json& report, std::string_view policy);
[[nodiscard]] Json read_report(const Path& folder);

// Joins the shards of one run. Gives the report.
Json merge_reports(std::span<const Path> shards, const Path& folder);

// Text from models, targets and users stays text in each.
[[nodiscard]] std::string to_junit(const Field& report);
[[nodiscard]] std::string to_markdown(const Field& report);
[[nodiscard]] std::string to_page(const Field& report);

}  // namespace plangate::gates
