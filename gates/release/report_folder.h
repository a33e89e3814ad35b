// SPDX-License-Identifier: Apache-2.0
// The files of `--report DIR`.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gates/release/work_folder.h"

namespace plangate::gates {

struct ReleasePolicy;

inline constexpr std::string_view kReportFile = "report.json";
inline constexpr std::string_view kPolicyFile = "policy.yaml";
inline constexpr std::string_view kStatementFile = "signoff.json";
inline constexpr std::string_view kStatementSignatureFile = "signoff.json.minisig";
// The statement, until its signature has been written.
inline constexpr std::string_view kPendingStatementFile = ".signoff.pending";
// There only while a run is unfinished.
inline constexpr std::string_view kWorkFolder = ".unfinished";
// The earlier report, from the start of a run until there is a new one.
inline constexpr std::string_view kPreviousFolder = ".previous";

// One command's hold on the folder that it writes a report to.
class ReportFolder {
 public:
  // Refuses a folder that is in use or has been signed off, or in which a report would replace
  // files that are not an earlier one's. A refusal changes nothing.
  explicit ReportFolder(Path folder);
  ReportFolder(const ReportFolder&) = delete;
  ReportFolder& operator=(const ReportFolder&) = delete;
  // Says where the earlier report is, if no new one has taken its place.
  ~ReportFolder();

  // Refuses a run whose report would replace one of its own files, or somebody's policy.
  void check_run(const ReleasePolicy& policy) const;
  // Moves any earlier report to kPreviousFolder, so that a run which is refused or killed neither
  // loses it nor leaves its verdict in place. `policy_file` stays where it is.
  void set_aside(const Path& policy_file) const;
  // For changing a report in place: until `publish` is done, the folder counts as unfinished.
  void begin_rewriting();
  void publish(const Json& report, std::string_view policy);

  // Whether writing this policy's copy would lose nothing.
  [[nodiscard]] bool can_take(std::string_view policy) const;
  // Whether the policy's file is the folder's own policy.yaml.
  [[nodiscard]] bool holds(const Path& policy_file) const;
  [[nodiscard]] WorkFolder& work() { return work_; }

 private:
  Path folder_;
  WorkFolder work_;
};

// report.json is the last to appear. `policy` is its text, or empty.
void write_report(const Path& folder, const Json& report, std::string_view policy);
// Refuses a folder whose last run was stopped or refused.
void require_finished(const Path& folder);
// Refuses what is not a report with hashes.
[[nodiscard]] Json read_report(const Path& folder);
// Removes what killed commands have left beside a whole report that has not been signed off.
// Refuses a folder that a run is writing to.
void tidy_for_signing(const Path& folder);

// Text from models, targets and users stays text in each.
[[nodiscard]] std::string to_junit(const Field& report);
[[nodiscard]] std::string to_markdown(const Field& report);
[[nodiscard]] std::string to_page(const Field& report);

}  // namespace plangate::gates
