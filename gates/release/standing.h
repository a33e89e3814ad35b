// SPDX-License-Identifier: Apache-2.0
// What a report's results amount to. Verdicts, summaries and sign-offs all ask here.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/json.h"

namespace plangate::gates {

inline constexpr std::string_view kReportFormat = "plangate.report";

// One required gate of one model on one target.
struct Standing {
  [[nodiscard]] bool is_clear() const { return status == "pass" || waiver.has_value(); }
  // "forward of fixture:tiny on cpu"
  [[nodiscard]] std::string job() const;

  std::string model;
  std::string target;
  std::string gate;
  std::string status;  // An outcome, "within_tolerance", or "absent" if the report has no result.
  std::optional<Field> result;
  std::optional<Field> waiver;  // One that covers it, is needed, and has not expired.
  std::string remark;           // Why it did not pass, and of any waiver that has expired.
};

// In UTC, as 2027-01-31. A waiver holds through the day on which it expires.
[[nodiscard]] std::string today();
// Whether the waiver names that job, be it in date or not.
[[nodiscard]] bool covers(const Field& waiver, const Standing& job);
// In the order of the jobs. Refuses results that are repeated, or of no required gate.
[[nodiscard]] std::vector<Standing> standings(const Field& report);
// Sets `verdict` and `bit_exact`, and for a report of one model and target, the keys that name
// them.
void conclude(Json& report);
[[nodiscard]] std::string verdict_line(const Field& report);
[[nodiscard]] inline JsonOrigin report_origin(std::string file) {
  return {std::move(file), Reason::kReportInvalid, "run the gates again with --report"};
}

}  // namespace plangate::gates
