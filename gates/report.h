// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gates/gate.h"

namespace plangate::gates {

struct Report {
  std::string model;
  std::string target;  // As it names itself.
  TargetCode code;
  Basis basis = Basis::kMeasured;
  Options options;
  std::vector<Result> results;

  // Every gate that was run is required.
  [[nodiscard]] bool passed() const;
  // "pass", "pass_within_tolerance", "fail", or "inconclusive" if only noise kept it from passing.
  [[nodiscard]] std::string_view verdict() const;
  [[nodiscard]] std::string verdict_line() const;
  [[nodiscard]] Json to_json() const;
};

// What follows --target in a command that opens the same target again, quoted for a shell.
[[nodiscard]] std::string target_words(const std::string& spec, const TargetOptions& options);

// One line, and under it each failure. With `coverage`, also what ran of each family.
[[nodiscard]] std::string format_result(const Result& result, const std::string& target,
                                        bool coverage);
[[nodiscard]] std::string format_failure(const Failure& failure, const std::string& target);
[[nodiscard]] Json to_json(const Failure& failure);

}  // namespace plangate::gates
