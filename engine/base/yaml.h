// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "engine/base/json.h"

namespace plangate {

struct YamlNode {
  enum Kind { kNull, kScalar, kList, kMap };

  Kind kind = kNull;
  std::size_t line = 1;  // For a map's member, its key's.
  std::string key;       // Of a map's member.
  std::string text;
  bool quoted = false;
  std::vector<YamlNode> children;
};

// Refuses a file of more than 1 MiB. Parsing checks this too.
void check_yaml_size(std::size_t bytes, const JsonOrigin& origin);
// One document, with aliases and `<<` expanded. Refuses bad syntax and a repeated key with the
// line, blaming `origin`.
[[nodiscard]] YamlNode parse_yaml_tree(const std::string& text, const JsonOrigin& origin);
// As the JSON value that it stands for. A plain scalar is a boolean or a number if it reads as one.
[[nodiscard]] Json parse_yaml(const std::string& text, const JsonOrigin& origin);

}  // namespace plangate
