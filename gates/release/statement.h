// SPDX-License-Identifier: Apache-2.0
// The in-toto statement of a sign-off: what it says of a report and its folder.
#pragma once

#include "engine/base/files.h"

namespace plangate::gates {

// Refuses unless every required gate passed bit for bit, or has a waiver today.
[[nodiscard]] Json statement_of(const Path& folder, const Field& report);
// Refuses, naming the file, unless the folder's files are just those that the statement lists.
void check_files(const Path& folder, const Field& statement);
// Refuses a statement that says of the report what `statement_of` would not say today.
void check_predicate(const Field& statement, const Field& report);

}  // namespace plangate::gates
