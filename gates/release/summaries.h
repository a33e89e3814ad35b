// SPDX-License-Identifier: Apache-2.0
// The tables that the Markdown summary and the page share. The first row of each is its heading.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gates/release/facts.h"

namespace plangate::gates {

using Rows = std::vector<std::vector<std::string>>;

// The columns of the matrix that come before the gates.
inline constexpr std::size_t kSubjectColumns = 6;
// A row for each model and target: what it really is, how much ran, and a column for each gate.
[[nodiscard]] Rows matrix_rows(const Field& report);
// What did not run or did not pass, and why.
[[nodiscard]] Rows exception_rows(const Field& report);
[[nodiscard]] Rows hash_rows(const Field& report);

}  // namespace plangate::gates
