// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "engine/core/json.h"

namespace plangate {

// As the JSON value that it stands for. A plain scalar is a boolean or a number if it reads as one.
// Refuses bad syntax and a repeated key with the line, blaming `origin`.
[[nodiscard]] Json parse_yaml(const std::string& text, const JsonOrigin& origin);

}  // namespace plangate
