// SPDX-License-Identifier: Apache-2.0
#include "engine/base/yaml_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

namespace plangate {
namespace {

bool same_word(std::string_view a, std::string_view b) {
  return std::ranges::equal(
      a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

// YAML allows a sign and underscores.
template <class Number>
std::optional<Number> yaml_number(std::string text) {
  std::erase(text, '_');
  const char* end = text.data() + text.size();
  Number value = 0;
  const auto parsed = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, value);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(value) : std::nullopt;
}

// A model that is given in place of a YAML file must not be read into memory.
std::string read_small(const Path& path, const JsonOrigin& origin) {
  std::error_code not_regular;
  if (const std::size_t bytes = std::filesystem::file_size(path, not_regular); !not_regular)
    check_yaml_size(bytes, origin);
  return read_file(path);
}

}  // namespace

bool Setting::has_value() const {
  return node_ != nullptr && node_->kind != YamlNode::kNull &&
         (node_->quoted || !same_word(node_->text, "none"));
}

Setting Setting::operator[](std::string_view key) const {
  if (!has_value()) return {};
  if (!is_map()) reject("a mapping of keys to values");
  file_->asked_[node_].emplace(key);
  const auto found = std::ranges::find(node_->children, key, &YamlNode::key);
  return found == node_->children.end() ? Setting() : Setting(file_, &*found, found->key);
}

std::vector<Setting> Setting::items() const {
  if (!has_value()) return {};
  if (node_->kind != YamlNode::kList) return {*this};
  return collect(node_->children, [&](const YamlNode& child) {
    return Setting(file_, &child, "an item of " + name_);
  });
}

std::vector<std::pair<std::string, Setting>> Setting::members() const {
  if (!has_value()) return {};
  if (!is_map()) reject("a mapping of keys to values");
  return collect(node_->children,
                 [&](const YamlNode& child) { return std::pair(child.key, (*this)[child.key]); });
}

std::string Setting::text() const {
  if (node_->kind != YamlNode::kScalar) reject("a single value");
  return node_->text;
}

std::int64_t Setting::integer(std::int64_t low, std::int64_t high) const {
  std::optional<std::int64_t> value = yaml_number<std::int64_t>(node_->text);
  // 1e3 is whole too, but from 2^53 on a double may have been rounded.
  if (const auto real = yaml_number<double>(node_->text);
      !value && real && std::abs(*real) < 0x1p53 && *real == std::floor(*real))
    value = static_cast<std::int64_t>(*real);
  if (!value || *value < low || *value > high)
    reject(fmt::format("a whole number from {} to {}", low, high));
  return *value;
}

double Setting::number(double low, double high) const {
  const std::optional<double> value = yaml_number<double>(node_->text);
  if (!value || !(*value >= low && *value <= high))
    reject(fmt::format("a number from {} to {}", low, high));
  return *value;
}

bool Setting::boolean() const {
  constexpr auto kWords = names("false", "true", "no", "yes", "off", "on");
  for (std::size_t i = 0; i < kWords.size(); ++i) {
    if (same_word(kWords[i], node_->text)) return i % 2 == 1;
  }
  reject("true or false");
}

std::size_t Setting::index_in(std::span<const std::string_view> words) const {
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (same_word(words[i], node_->text)) return i;
  }
  reject("one of " + join(words));
}

std::string Setting::where() const {
  return fmt::format("{}:{}", file_->origin_.file, node_->line);
}

void Setting::reject(std::string_view expected) const {
  const std::array<std::string, 4> found{"empty", "\"" + node_->text + "\"", "a list", "a mapping"};
  refuse_here(fmt::format("{} cannot be {}", name_, found.at(node_->kind)),
              fmt::format("give {}", expected));
}

void Setting::refuse_here(std::string_view problem, std::string remedy) const {
  refuse(file_->origin_.reason, fmt::format("{}: {}", where(), problem), std::move(remedy));
}

YamlFile::YamlFile(const Path& path, Reason reason)
    : origin_{path.string(), reason, "mend the YAML at that line; indent with spaces, never tabs"},
      root_(parse_yaml_tree(read_small(path, origin_), origin_)) {}

void YamlFile::refuse_unknown_keys(const YamlNode& node) const {
  const auto asked = asked_.find(&node);
  for (const YamlNode& child : node.children) {
    if (node.kind == YamlNode::kMap &&
        (asked == asked_.end() || !asked->second.contains(child.key))) {
      refuse(
          origin_.reason,
          fmt::format("{}:{}: the key \"{}\" means nothing here", origin_.file, child.line,
                      child.key),
          asked == asked_.end() ? "remove it" : "remove it, or use one of " + join(asked->second));
    }
    refuse_unknown_keys(child);
  }
}

}  // namespace plangate
