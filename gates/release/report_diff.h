// SPDX-License-Identifier: Apache-2.0
// Comparing two gate reports.
#pragma once

#include <optional>

#include "engine/base/files.h"
#include "gates/report/diff.h"

namespace plangate::gates {

// The file itself, or the report.json of a folder. Refuses a folder whose run has not finished.
[[nodiscard]] Path document_at(const Path& place);

// Each report is taken as it stood on its own day, so that no waiver has expired since.
void compare_reports(const Field& before, const Field& after, Diff& diff);

// A report's `since`. It holds the whole of the earlier report, so that the changes are still right
// after `waive`. Refuses what is not a report.
[[nodiscard]] Json since_record(const Path& earlier);
// Nothing unless the report has one.
[[nodiscard]] std::optional<Diff> changes_since(const Field& report);

}  // namespace plangate::gates
