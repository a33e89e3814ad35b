// SPDX-License-Identifier: Apache-2.0
// What a report's results amount to. Verdicts, summaries and sign-offs all ask here.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/json.h"

namespace plangate::gates {

inline constexpr std::string_view kReportFormat = "plangate.report";

// One required gate of one model on one target.
struct Standing {
  // Figures that were only recorded are enough where no policy requires the gate.
  [[nodiscard]] bool is_clear() const {
    return status == "pass" || waiver.has_value() || (status == "recorded" && !under_policy);
  }
  // "forward of fixture:tiny on cpu"
  [[nodiscard]] std::string job() const;
  // "target", "pack" or "plangate".
  [[nodiscard]] std::string tests() const;

  std::string model;
  std::string target;
  std::string gate;
  // An outcome, "within_tolerance", "recorded", or "absent" if the report has no result.
  std::string status;
  std::optional<Field> result;
  std::optional<Field> waiver;  // One that covers it, is needed, and has not expired.
  std::string remark;           // Why it did not pass, and of any waiver that has expired.
  std::size_t subject = 0;
  bool under_policy = false;
};

// The sums over some standings.
struct Tally {
  explicit Tally(std::span<const Standing> all);

  std::size_t ran = 0;
  std::size_t passed = 0;
  std::size_t waived = 0;
  std::size_t recorded = 0;                      // And not waived.
  std::map<std::string, std::size_t> passed_by;  // By what the gate tests.
  std::size_t cases = 0;
  std::size_t planned_cases = 0;
  std::size_t plangate_cases = 0;           // Those that test plangate itself.
  std::optional<std::size_t> target_cases;  // Nothing if the report does not count them.
};

// Whether any subject is somebody's kernel, which an audit never shows to be bit-exact.
[[nodiscard]] bool has_audit(const Field& report);

// In UTC, as 2027-01-31. A waiver holds through the day on which it expires.
[[nodiscard]] std::string today();
// Whether the waiver names that job, be it in date or not.
[[nodiscard]] bool covers(const Field& waiver, const Standing& job);
// In the order of the jobs, with the waivers that hold on `day`. Refuses results that are repeated,
// or of no required gate.
[[nodiscard]] std::vector<Standing> standings(const Field& report,
                                              const std::string& day = today());
// Those of one subject. Requires the order that `standings` gives.
[[nodiscard]] std::span<const Standing> of_subject(std::span<const Standing> all,
                                                   std::size_t subject);
[[nodiscard]] std::string_view verdict_of(const Field& report, std::span<const Standing> all);
// Sets `verdict`, `summary`, `bit_exact`, `tally`, each gate's `status` and `waiver`, and for a
// report of one model and target, the keys that name them.
void conclude(Json& report);

[[nodiscard]] inline JsonOrigin report_origin(std::string file) {
  return {std::move(file), Reason::kReportInvalid, "run the gates again with --report"};
}

}  // namespace plangate::gates
