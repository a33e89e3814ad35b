// SPDX-License-Identifier: Apache-2.0
#include "gates/release/report_folder.h"

#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "gates/release/policy.h"
#include "gates/release/standing.h"

namespace plangate::gates {
namespace {

namespace fs = std::filesystem;

// In the work folder, while the forms of a whole report may disagree.
constexpr std::string_view kRewritingFile = "rewriting";

std::string to_json_text(const Field& report) { return report.json().dump(); }

struct Form {
  std::string_view file;
  std::string (*make)(const Field&);
  std::string_view mark;  // Every version has written this near the file's start.
};
// report.json is last, so that a folder which has it has the rest.
constexpr std::array kForms{Form{"junit.xml", to_junit, R"(<testsuite name="plangate")"},
                            Form{"summary.md", to_markdown, "# Gate report\n\n**"},
                            Form{"report.html", to_page, "<title>Gate report</title>"},
                            Form{kReportFile, to_json_text, R"("format": "plangate.report",)"}};

// Null if the file is absent, or is not JSON.
Json json_if_any(const Path& file) {
  try {
    return read_json(file);
  } catch (const Refusal&) {
    return {};
  }
}

bool is_replaceable(const Path& file, const Form& form) {
  if (!is_present(file)) return true;
  if (!fs::is_regular_file(file)) return false;
  const MappedFile mapped(file);
  const std::string_view start = text_of(mapped.bytes()).substr(0, 1024);
  if (start.empty() || start.find(form.mark) != std::string_view::npos) return true;
  // Another program may have laid the JSON out anew.
  const Json json = form.file == kReportFile ? json_if_any(file) : Json();
  return json.find("format") != nullptr && *json.find("format") == Json(kReportFormat);
}

Path checked_for_a_report(Path folder) {
  for (const Path& own : {folder, folder / kPreviousFolder}) {
    if (is_present(own / kStatementFile))
      refuse(Reason::kOutputExists,
             fmt::format("{} has been signed off, and a new report would spoil that", own.string()),
             "give another folder");
    for (const Form& form : kForms) {
      if (!is_replaceable(own / form.file, form))
        refuse(Reason::kOutputExists,
               (own / form.file).string() + " is of no gate report, and would be replaced",
               "give another folder");
    }
  }
  make_folders(folder);
  return folder;
}

// The `policy` of the folder's report, if policy.yaml is still the one that it names.
std::optional<Json> record_of_policy_file(const Path& folder) {
  const Json report = json_if_any(folder / kReportFile);
  const Json* policy = report.find("policy");
  const Json* hash = policy != nullptr ? policy->find("sha256") : nullptr;
  const bool same = hash != nullptr && fs::is_regular_file(folder / kPolicyFile) &&
                    *hash == Json(sha256_of(folder / kPolicyFile));
  return same ? std::optional(*policy) : std::nullopt;
}

// `if_unknown` answers for an older report, which does not say.
bool was_copied(const Json& policy, bool if_unknown) {
  const Json* copied = policy.find("copied");
  return copied != nullptr ? *copied == Json(true) : if_unknown;
}

bool is_same_path(const Path& a, const Path& b) {
  std::error_code ignored;
  return !a.empty() && (fs::equivalent(a, b, ignored) || fs::weakly_canonical(fs::absolute(a)) ==
                                                             fs::weakly_canonical(fs::absolute(b)));
}

void refuse_if_in_report(const Path& file, const Path& folder) {
  std::vector<Path> replaced{folder / kPreviousFolder / kPolicyFile};
  for (const Form& form : kForms)
    replaced.insert(replaced.end(), {folder / form.file, folder / kPreviousFolder / form.file});
  for (const Path& own : replaced) {
    if (is_same_path(file, own))
      refuse(Reason::kOutputExists,
             file.string() + " is a file of this run, and the new report would replace it",
             "keep it elsewhere, or give another --report");
  }
}

// What a whole report has no more use for: the one before it, and a sign-off that was killed
// before its statement took its name.
void remove_superseded(const Path& folder) {
  if (const Path previous = folder / kPreviousFolder;
      is_folder(previous) && !is_present(previous / kStatementFile)) {
    for (const Form& form : kForms) fs::remove(previous / form.file);
    fs::remove(previous / kPolicyFile);
    std::error_code not_empty;
    fs::remove(previous, not_empty);
  }
  if (!is_present(folder / kPendingStatementFile)) return;
  fs::remove(folder / kStatementSignatureFile);
  fs::remove(folder / kPendingStatementFile);
}

}  // namespace

ReportFolder::ReportFolder(Path folder)
    : folder_(checked_for_a_report(std::move(folder))), work_(folder_ / kWorkFolder) {}

ReportFolder::~ReportFolder() {
  const Path previous = folder_ / kPreviousFolder;
  if (is_present(previous / kReportFile) && !is_present(folder_ / kReportFile))
    notice(one_line("there is no new report; the earlier one is in " + previous.string()));
}

bool ReportFolder::holds(const Path& policy_file) const {
  return is_same_path(policy_file, folder_ / kPolicyFile);
}

bool ReportFolder::can_take(std::string_view policy) const {
  const Path file = folder_ / kPolicyFile;
  if (!is_present(file) || text_of(MappedFile(file).bytes()) == policy) return true;
  const std::optional<Json> record = record_of_policy_file(folder_);
  return record && was_copied(*record, true);
}

void ReportFolder::check_run(const ReleasePolicy& policy) const {
  refuse_if_in_report(policy.file, folder_);
  for (const Pairing& pairing : policy.pairings) {
    const Options& settings = pairing.options.settings;
    for (const Path& file : {settings.draft_baseline, settings.baseline, settings.save_baseline,
                             pairing.options.text.value_or("")})
      refuse_if_in_report(file, folder_);
  }
  if (!policy.text.empty() && !can_take(policy.text))
    refuse(Reason::kOutputExists,
           (folder_ / kPolicyFile).string() + " is no report's copy, and would be replaced",
           "give another folder");
}

void ReportFolder::set_aside(const Path& policy_file) const {
  const Path previous = folder_ / kPreviousFolder;
  if (const std::optional<Json> record = record_of_policy_file(folder_)) {
    make_folders(previous);
    write_file(previous / kPolicyFile, read_file(folder_ / kPolicyFile));
    if (was_copied(*record, !policy_file.empty()) && !holds(policy_file))
      fs::remove(folder_ / kPolicyFile);
  }
  if (is_present(folder_ / kReportFile)) {
    for (const Form& form : kForms) fs::remove(previous / form.file);
  }
  // report.json goes first, so that a folder which has it has the rest. A form that finds its place
  // taken is from a run that was killed as it wrote them.
  for (auto form = kForms.rbegin(); form != kForms.rend(); ++form) {
    if (!is_present(folder_ / form->file)) continue;
    make_folders(previous);
    if (!is_present(previous / form->file)) fs::rename(folder_ / form->file, previous / form->file);
    fs::remove(folder_ / form->file);
  }
}

void ReportFolder::begin_rewriting() {
  work_.stay();
  write_file(folder_ / kWorkFolder / kRewritingFile, "");
}

void ReportFolder::publish(const Json& report, std::string_view policy) {
  write_report(folder_, report, policy);
  remove_superseded(folder_);
  work_.finish();
}

void write_report(const Path& folder, const Json& report, std::string_view policy) {
  const JsonOrigin origin = report_origin(folder / kReportFile);
  const Path copy = folder / kPolicyFile;
  if (!policy.empty() && (!is_present(copy) || read_file(copy) != policy)) write_file(copy, policy);
  for (const Form& form : kForms) write_file(folder / form.file, form.make(Field(report, origin)));
}

void require_finished(const Path& folder) {
  const Path previous = folder / kPreviousFolder;
  // A whole report may have an earlier try's work beside it, as when both were copied to one place.
  const bool is_whole = is_present(folder / kReportFile);
  const bool is_aside = !is_whole && is_present(previous / kReportFile);
  if (!is_aside &&
      !is_present(is_whole ? folder / kWorkFolder / kRewritingFile : folder / kWorkFolder))
    return;
  refuse(Reason::kReportInvalid,
         fmt::format("the run in {} has not finished{}", folder.string(),
                     is_aside ? "; the report before it is in " + previous.string() : ""),
         "give the command that was stopped or refused again, and it will resume");
}

Json read_report(const Path& folder) {
  const JsonOrigin origin = report_origin(folder / kReportFile);
  Json report = read_json(origin.file);
  const Field root(report, origin);
  root.format_version(kReportFormat, 1);
  static_cast<void>(root.at("program").string());
  for (const Standing& each : standings(root)) {
    if (each.result) static_cast<void>(each.result->at("failures").items());
  }
  return report;
}

void tidy_for_signing(const Path& folder) {
  if (is_present(folder / kWorkFolder)) WorkFolder(folder / kWorkFolder).finish();
  remove_superseded(folder);
  remove_leftovers(folder);
}

}  // namespace plangate::gates
