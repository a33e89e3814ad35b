// SPDX-License-Identifier: Apache-2.0
// A result as tables. Each row stands alone: it says what ran, on what, and how that is known.
#pragma once

#include <string>
#include <vector>

#include "bench/result.h"

namespace plangate::bench {

// The first row is the heading. The text is not escaped.
using Table = std::vector<std::vector<std::string>>;

[[nodiscard]] Table speed_table(const Result& result);
// Sentences that explain that table's columns, and say why any row has no figure.
[[nodiscard]] std::vector<std::string> speed_notes(const Result& result);
[[nodiscard]] Table profile_table(const Reading& row);

[[nodiscard]] std::string markdown_table(Table table);
[[nodiscard]] std::string to_markdown(const Result& result);
[[nodiscard]] std::string to_csv(const Result& result);

}  // namespace plangate::bench
