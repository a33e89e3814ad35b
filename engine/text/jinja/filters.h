// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "engine/text/jinja/value.h"

namespace plangate::jinja {

[[nodiscard]] Value apply_filter(const Value& value, const std::string& name,
                                 const Arguments& arguments);

}  // namespace plangate::jinja
