// SPDX-License-Identifier: Apache-2.0
#include "engine/base/arguments.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "engine/base/refusal.h"

namespace plangate {

std::size_t parse_size(std::string_view option, std::string_view text, std::size_t low,
                       std::size_t high) {
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= low && value <= high)
    return value;
  refuse(Reason::kUsage, fmt::format("{} cannot be \"{}\"", option, text),
         high == ~std::size_t{0} ? fmt::format("give a whole number of at least {}", low)
                                 : fmt::format("give a whole number from {} to {}", low, high));
}

double parse_real(std::string_view option, std::string_view text, double low, double high) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= low && value <= high)
    return value;
  refuse(Reason::kUsage, fmt::format("{} cannot be \"{}\"", option, text),
         fmt::format("give a number from {} to {}", low, high));
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  constexpr std::string_view kBlanks = " \t\n\v\f\r";
  std::vector<std::string> items;
  if (text.find_first_not_of(' ') == std::string_view::npos) return items;
  for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    std::string_view item = text.substr(start, end - start);
    item.remove_prefix(std::min(item.find_first_not_of(kBlanks), item.size()));
    items.emplace_back(item.substr(0, item.find_last_not_of(kBlanks) + 1));
  }
  return items;
}

}  // namespace plangate
