// SPDX-License-Identifier: Apache-2.0
#include "engine/core/yaml.h"

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>

namespace plangate {
namespace {

// Aliases can make a small file a large or an endless value.
constexpr std::size_t kMostNodes = 100'000;
constexpr std::size_t kMostDepth = 64;

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

Json scalar_of(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() != "?") return text;
  if (text == "true" || text == "false") return text == "true";
  if (const auto whole = number_in<std::int64_t>(text)) return *whole;
  if (const auto real = number_in<double>(text); real && std::isfinite(*real)) return *real;
  return text;
}

Json to_json(const YAML::Node& node, std::size_t depth, std::size_t& count) {
  if (++count > kMostNodes || depth > kMostDepth)
    throw YAML::Exception(node.Mark(), "it is too large or too deep");
  if (node.IsScalar()) return scalar_of(node);
  if (node.IsSequence()) {
    Json::Array items;
    for (const YAML::Node& item : node) items.push_back(to_json(item, depth + 1, count));
    return items;
  }
  if (!node.IsMap()) return {};
  Json object = Json::object();
  for (const auto& member : node) {
    const std::string& key = member.first.Scalar();
    if (object.find(key) != nullptr)
      throw YAML::Exception(member.first.Mark(), "the key " + key + " is repeated");
    object[key] = to_json(member.second, depth + 1, count);
  }
  return object;
}

}  // namespace

Json parse_yaml(const std::string& text, const JsonOrigin& origin) {
  try {
    std::size_t count = 0;
    return to_json(YAML::Load(text), 0, count);
  } catch (const YAML::Exception& error) {
    refuse(origin.reason,
           fmt::format("{}, line {}: {}", origin.file, error.mark.line + 1, error.msg),
           origin.remedy);
  }
}

}  // namespace plangate
