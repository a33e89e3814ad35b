// SPDX-License-Identifier: Apache-2.0
// Stable names of enumerators, for files, options and messages.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace plangate {

// An enum numbered from 0 takes part by declaring, beside itself:
//   constexpr auto enum_names(Fruit) { return names("apple", "pear"); }
template <class... Names>
constexpr auto names(Names... each) {
  return std::array<std::string_view, sizeof...(Names)>{each...};
}

template <class Enum>
concept NamedEnum = requires(Enum value) {
  enum_names(value);
};

template <NamedEnum Enum>
constexpr std::string_view name_of(Enum value) {
  return enum_names(value)[static_cast<std::size_t>(value)];
}

template <NamedEnum Enum>
constexpr auto all_of_enum() {
  std::array<Enum, enum_names(Enum{}).size()> values{};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Enum>(i);
  return values;
}

template <NamedEnum Enum>
constexpr std::optional<Enum> parse_enum(std::string_view name) {
  for (const Enum value : all_of_enum<Enum>()) {
    if (name_of(value) == name) return value;
  }
  return std::nullopt;
}

// convert(item) for each item, in order. `convert` may be a pointer to a member.
template <class Range, class Convert>
auto collect(const Range& items, const Convert& convert) {
  std::vector<std::decay_t<decltype(std::invoke(convert, *items.begin()))>> all;
  all.reserve(items.size());
  for (const auto& item : items) all.push_back(std::invoke(convert, item));
  return all;
}

// Of texts, numbers or enumerators.
template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!std::exchange(first, false)) text += separator;
    if constexpr (requires { enum_names(item); }) {
      text += name_of(item);
    } else if constexpr (requires { std::to_string(item); }) {
      text += std::to_string(item);
    } else {
      text += item;
    }
  }
  return text;
}

}  // namespace plangate
