// SPDX-License-Identifier: Apache-2.0
// A report as tables, for the terminal and for the page.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"

namespace plangate::experiments {

struct Table {
  std::string title;
  std::vector<std::vector<std::string>> rows;  // The first is the heading.
};

[[nodiscard]] Table settings_table(const Field& settings);
// Leaves out those with no rows. With a component, also the rows of other components.
[[nodiscard]] std::vector<Table> report_tables(const Field& report,
                                               std::string_view component = "");
[[nodiscard]] Table sensitivity_table(const Field& mix, std::string_view component,
                                      std::size_t most_rows);
[[nodiscard]] std::string to_text(std::span<const Table> tables);

// The layers, their kinds, sizes and errors, and quality against size.
[[nodiscard]] std::string report_page(const Field& report, std::span<const std::string> components);

}  // namespace plangate::experiments
