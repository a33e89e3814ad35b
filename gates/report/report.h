// SPDX-License-Identifier: Apache-2.0
// A gate's result, as JSON and as text that is escaped for a terminal.
#pragma once

#include <string>
#include <string_view>

#include "engine/target/options.h"
#include "gates/report/result.h"

namespace plangate::gates {

// What follows --target in a command that opens the same target again, quoted for a shell.
[[nodiscard]] std::string target_words(const std::string& spec, const TargetOptions& options);

// One line, and under it each failure. With `coverage`, also what ran of each family.
[[nodiscard]] std::string format_result(const Result& result, const std::string& target,
                                        bool coverage);
[[nodiscard]] std::string format_failure(const Failure& failure, const std::string& target);
[[nodiscard]] Json to_json(const Failure& failure);
[[nodiscard]] Json to_json(const Result& result);

}  // namespace plangate::gates
