// SPDX-License-Identifier: Apache-2.0
// Python's operators, and Jinja's tests.
#pragma once

#include <string_view>

#include "engine/text/jinja/value.h"

namespace plangate::jinja {

// For + - * / // % ** and ~.
[[nodiscard]] Value calculate(const Value& left, std::string_view sign, const Value& right);
// For == != < <= > >=, "in" and "not in".
[[nodiscard]] bool compare(const Value& left, std::string_view sign, const Value& right);
[[nodiscard]] Value slice(const Value& object, const Value& start, const Value& stop,
                          const Value& step);
[[nodiscard]] bool passes_test(const Value& value, std::string_view test,
                               const Arguments& arguments);

}  // namespace plangate::jinja
