// SPDX-License-Identifier: Apache-2.0
// Reads settings that people write. Every refusal has the file and the line, and a key that nobody
// asked for is refused, so none is ever ignored.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/yaml.h"

namespace plangate {

class YamlFile;

// A place in a file, which may hold nothing. The file must outlive it.
class Setting {
 public:
  Setting() = default;

  // Whether the key is there, even with no value.
  [[nodiscard]] bool is_written() const { return node_ != nullptr; }
  // Whether it has a value: `null`, `~` and `None` are none.
  [[nodiscard]] bool has_value() const;
  [[nodiscard]] bool is_map() const { return node_ != nullptr && node_->kind == YamlNode::kMap; }
  // Marks the key as known. Of nothing, gives nothing.
  [[nodiscard]] Setting operator[](std::string_view key) const;
  // A single value counts as a list of one.
  [[nodiscard]] std::vector<Setting> items() const;
  // Marks them all as known.
  [[nodiscard]] std::vector<std::pair<std::string, Setting>> members() const;

  // These require a place that is written.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::int64_t integer(std::int64_t low, std::int64_t high) const;
  [[nodiscard]] double number(double low, double high) const;
  [[nodiscard]] bool boolean() const;
  // In any letter case.
  template <NamedEnum Enum>
  [[nodiscard]] Enum choice() const {
    return static_cast<Enum>(index_in(enum_names(Enum{})));
  }
  [[nodiscard]] std::size_t index_in(std::span<const std::string_view> words) const;
  // "run.yaml:7"
  [[nodiscard]] std::string where() const;
  [[noreturn]] void reject(std::string_view expected) const;
  [[noreturn]] void refuse_here(std::string_view problem, std::string remedy) const;

 private:
  friend class YamlFile;
  Setting(YamlFile* file, const YamlNode* node, std::string name)
      : file_(file), node_(node), name_(std::move(name)) {}

  YamlFile* file_ = nullptr;
  const YamlNode* node_ = nullptr;
  std::string name_;
};

class YamlFile {
 public:
  YamlFile(const Path& path, Reason reason);
  YamlFile(const YamlFile&) = delete;
  YamlFile& operator=(const YamlFile&) = delete;

  [[nodiscard]] Setting root() { return {this, &root_, "the file"}; }
  // Refuses the first key that was never asked for, and names those that were.
  void refuse_unknown_keys() const { refuse_unknown_keys(root_); }

 private:
  friend class Setting;
  void refuse_unknown_keys(const YamlNode& node) const;

  JsonOrigin origin_;
  YamlNode root_;
  std::map<const YamlNode*, std::set<std::string, std::less<>>> asked_;
};

}  // namespace plangate
