// SPDX-License-Identifier: Apache-2.0
// What a report says was tested, in the words that all its forms share. The text is not escaped,
// unless a comment says so.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "gates/release/standing.h"

namespace plangate::gates {

struct Fact {
  std::string label;
  std::string text;

  bool operator==(const Fact&) const = default;
};

struct FactSheet {
  std::string title;
  std::vector<Fact> facts;
};

// Nothing unless the subject is a kernel that an audit only lists.
[[nodiscard]] std::optional<std::string> why_unsupported(const Field& subject);

// What answered to a subject's target, whatever the policy calls it.
[[nodiscard]] std::string real_target(const Field& subject);
// "modelled", or "measured by its own claim" where plangate cannot know.
[[nodiscard]] std::string basis_words(const Field& subject);
// ", signed by KEY", ", unsigned", or nothing for a target that is built in.
[[nodiscard]] std::string signing_words(const Field& opened);
// Whether plangate itself knows that the target is hardware, and ran no less than a full budget.
[[nodiscard]] bool is_full_run_on_hardware(const Field& subject);

// The version, dates and machines, and then a sheet for each subject that has a result.
[[nodiscard]] std::vector<FactSheet> tested_sheets(const Field& report,
                                                   std::span<const Standing> all);
// A waiver, and every failure and figure of the result that it covers. Requires both.
[[nodiscard]] FactSheet waiver_sheet(const Standing& waived);
[[nodiscard]] std::vector<FactSheet> waiver_sheets(std::span<const Standing> all);

// One escaped line, with no line feed at its end.
[[nodiscard]] std::string verdict_line(const Field& report, const std::string& day = today());
// All the sheets and then the verdict, escaped for a terminal.
[[nodiscard]] std::string to_terminal(const Field& report, const std::string& day = today());

}  // namespace plangate::gates
