// SPDX-License-Identifier: Apache-2.0
#include "gates/release/waive.h"

#include <fmt/core.h>

#include <optional>
#include <string>

#include "gates/release/policy.h"
#include "gates/release/report_folder.h"
#include "gates/release/standing.h"

namespace plangate::gates {
namespace {

// An older report has no hash of its rules, only its copy of the policy.
std::string rules_that_ran(const Field& recorded, const Path& copy) {
  if (const auto rules = recorded.find("rules_sha256")) return rules->string();
  if (sha256_of(copy) != recorded.at("sha256").string())
    refuse(Reason::kReportInvalid, copy.string() + " is not the policy that was run",
           "restore it, and add the waivers to a file elsewhere");
  return rules_hash(read_file(copy));
}

}  // namespace

Json apply_waivers(const Path& folder, const Path& policy_file) {
  // A report that a killed `waive` was rewriting is simply rewritten again.
  if (!is_present(folder / kReportFile)) require_finished(folder);
  static_cast<void>(read_report(folder));
  const ReleasePolicy policy = read_policy_for_waivers(policy_file);
  ReportFolder held(folder);
  Json report = read_report(folder);
  const JsonOrigin origin = report_origin(folder / kReportFile);
  const std::optional<Field> recorded = Field(report, origin).find("policy");
  if (!recorded)
    refuse(Reason::kPolicyInvalid,
           fmt::format("{} was run under no policy, so it takes no waivers", folder.string()),
           "run the gates with --policy");
  if (rules_that_ran(*recorded, folder / kPolicyFile) != rules_hash(policy.text))
    refuse(Reason::kPolicyInvalid,
           fmt::format("{} differs from the policy that {} was run under in more than its waivers",
                       policy_file.string(), folder.string()),
           "undo the other changes, or run the gates again");
  if (!held.can_take(policy.text))
    refuse(Reason::kOutputExists,
           (folder / kPolicyFile).string() + " is no report's copy, and would be replaced",
           "add the waivers to that file, and give it as the policy");

  Json record = policy_record(policy, !held.holds(policy_file));
  const Json first = recorded->string_or("run_under", recorded->at("sha256").string());
  if (first != record["sha256"]) record["run_under"] = first;
  held.begin_rewriting();
  if (!recorded->find("rules_sha256")) {
    // The copy is about to be replaced, and a kill must not take the only record of the rules.
    report["policy"]["rules_sha256"] = record["rules_sha256"];
    write_report(folder, report, "");
  }
  report["policy"] = record;
  conclude(report);
  held.publish(report, policy.text);
  return report;
}

}  // namespace plangate::gates
