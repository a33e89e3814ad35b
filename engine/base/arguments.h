// SPDX-License-Identifier: Apache-2.0
// Numbers and lists, as people type them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace plangate {

// A decimal number in [low, high], or a `usage` refusal that names `option`.
[[nodiscard]] std::size_t parse_size(std::string_view option, std::string_view text,
                                     std::size_t low, std::size_t high);
[[nodiscard]] double parse_real(std::string_view option, std::string_view text, double low,
                                double high);
[[nodiscard]] std::vector<std::string> split_list(std::string_view text, char separator = ',');

}  // namespace plangate
