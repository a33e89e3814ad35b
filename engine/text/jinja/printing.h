// SPDX-License-Identifier: Apache-2.0
// Values as text, as Python writes them.
#pragma once

#include <optional>

#include "engine/text/jinja/value.h"

namespace plangate::jinja {

// str(value), but empty for an undefined one.
[[nodiscard]] Text to_text(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator = U", ";
  Text key_separator = U": ";
};

// json.dumps(value)
[[nodiscard]] Text to_json_text(const Value& value, const JsonStyle& style);

// format % values, for %s, %d and %%.
[[nodiscard]] Text percent_format(TextView format, const Values& values);

}  // namespace plangate::jinja
