// SPDX-License-Identifier: Apache-2.0
#include "gates/release/report_diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gates/release/facts.h"
#include "gates/release/figure_diff.h"
#include "gates/release/report_folder.h"
#include "gates/release/subject_diff.h"

namespace plangate::gates {
namespace {

// Strongest first.
constexpr auto kVerdictOrder =
    names("pass", "pass_with_waivers", "pass_within_tolerance", "inconclusive", "fail");
constexpr auto kStatusOrder =
    names("pass", "within_tolerance", "recorded", "inconclusive", "absent", "skipped", "fail");

std::ptrdiff_t rank_in(std::span<const std::string_view> order, std::string_view name) {
  return std::ranges::find(order, name) - order.begin();
}

// A failure that is now skipped has not been mended.
Effect effect_of_status(const std::string& before, const std::string& after) {
  if (rank_in(kStatusOrder, after) > rank_in(kStatusOrder, before)) return Effect::kWorse;
  return after == "pass" || after == "within_tolerance" ? Effect::kBetter : Effect::kChanged;
}

std::string status_words(const Standing& job) {
  if (job.status == "pass") return job.status;
  return fmt::format("{}{} ({})", job.status, job.waiver ? ", waived" : "", job.remark);
}

void compare_jobs(const Standing& before, const Standing& after, Diff& diff) {
  if (before.status != after.status)
    diff.add({effect_of_status(before.status, after.status), Topic::kOutcome, after.job(),
              "outcome", status_words(before), status_words(after)});
  if (!before.result || !after.result) return;
  const Tally was({&before, 1});
  const Tally now({&after, 1});
  if (before.status == after.status && was.target_cases > std::size_t{0} &&
      now.target_cases == std::size_t{0})
    diff.add({Effect::kWorse, Topic::kOutcome, after.job(), "cases on the target",
              std::to_string(*was.target_cases), "0"});
  if (before.status == "fail" && after.status == "fail")
    diff.add({Effect::kChanged, Topic::kOutcome, after.job(), "failure",
              before.result->at("summary").string(), after.result->at("summary").string()});
  compare_figures(before, after, diff);
}

void add_new_job(const Standing& job, Diff& diff) {
  diff.add({job.status == "pass"                                 ? Effect::kBetter
            : job.status == "within_tolerance" || job.is_clear() ? Effect::kChanged
                                                                 : Effect::kWorse,
            Topic::kOutcome, job.job(), "outcome", "not required", status_words(job)});
}

void compare_subjects(const ReportedSubject& before, const ReportedSubject& after, Diff& diff) {
  compare_setups(before, after, diff);
  std::size_t old_cases = 0;
  std::size_t new_cases = 0;
  for (const Standing& job : before.jobs) {
    const auto found = std::ranges::find(after.jobs, job.gate, &Standing::gate);
    if (found == after.jobs.end()) {
      diff.add({Effect::kWorse, Topic::kOutcome, job.job(), "outcome", status_words(job),
                why_unsupported(after.header) ? "not supported" : "not required"});
      continue;
    }
    compare_jobs(job, *found, diff);
    // The cost gate runs for a time, and not for a number of cases.
    if (job.status != "pass" || found->status != "pass" || job.gate == "cost") continue;
    old_cases += Tally({&job, 1}).cases;
    new_cases += Tally({&*found, 1}).cases;
  }
  diff.add({Effect::kChanged, Topic::kBudget, after.name(), "cases", std::to_string(old_cases),
            std::to_string(new_cases)});
  for (const Standing& job : after.jobs) {
    if (std::ranges::count(before.jobs, job.gate, &Standing::gate) == 0) add_new_job(job, diff);
  }
}

std::vector<ReportedSubject> subjects_of(const Field& report, std::span<const Standing> all) {
  std::vector<ReportedSubject> subjects;
  for (const Field& header : report.at("subjects").items())
    subjects.push_back({header, of_subject(all, subjects.size())});
  return subjects;
}

// Subjects pair by their names. With no policy the names are paths, which change from release to
// release, so two that are each alone pair whatever they are called.
void compare_matrices(const std::vector<ReportedSubject>& before,
                      std::vector<ReportedSubject> after, Diff& diff) {
  if (before.size() == 1 && after.size() == 1) return compare_subjects(before[0], after[0], diff);
  const auto gated = [](const ReportedSubject& subject) {
    return subject.jobs.empty() ? "not supported" : join(collect(subject.jobs, &Standing::gate));
  };
  for (const ReportedSubject& subject : before) {
    const auto found = std::ranges::find(after, subject.name(), &ReportedSubject::name);
    if (found == after.end()) {
      diff.add({subject.jobs.empty() ? Effect::kChanged : Effect::kWorse, Topic::kOutcome,
                subject.name(), "gates", gated(subject), "none"});
      continue;
    }
    compare_subjects(subject, *found, diff);
    after.erase(found);
  }
  for (const ReportedSubject& subject : after) {
    diff.add({Effect::kChanged, Topic::kOutcome, subject.name(), "gates", "none", gated(subject)});
    for (const Standing& job : subject.jobs) {
      if (job.status != "pass") add_new_job(job, diff);
    }
  }
}

// By what each covers. Of two for the same jobs, the one that lasts longer counts.
std::map<std::string, Field> waivers_of(const Field& report) {
  std::map<std::string, Field> all;
  const auto policy = report.find("policy");
  for (const Field& waiver : policy ? policy->items_in("waivers") : std::vector<Field>()) {
    const Standing scope{waiver.string_or("model", "every model"),
                         waiver.string_or("target", "every target"), waiver.at("gate").string()};
    Field& kept = all.try_emplace(scope.job(), waiver).first->second;
    if (waiver.at("expires").string() > kept.at("expires").string()) kept = waiver;
  }
  return all;
}

void compare_waivers(const Field& before, const Field& after, Diff& diff) {
  const auto words = [](const Field& waiver) {
    return fmt::format("until {} ({})", waiver.at("expires").string(),
                       waiver.at("reason").string());
  };
  std::map<std::string, Field> gone = waivers_of(before);
  for (const auto& [scope, waiver] : waivers_of(after)) {
    const auto was = gone.extract(scope);
    const bool is_longer =
        was.empty() || waiver.at("expires").string() > was.mapped().at("expires").string();
    diff.add({is_longer ? Effect::kWorse : Effect::kChanged, Topic::kWaiver, scope, "waiver",
              was.empty() ? "none" : words(was.mapped()), words(waiver)});
  }
  for (const auto& [scope, waiver] : gone)
    diff.add({Effect::kBetter, Topic::kWaiver, scope, "waiver", words(waiver), "none"});
}

void compare_verdicts(const Field& before, const Field& after, Diff& diff) {
  const std::string& was = before.at("verdict").string();
  const std::string& now = after.at("verdict").string();
  diff.add(
      {rank_in(kVerdictOrder, now) > rank_in(kVerdictOrder, was) ? Effect::kWorse : Effect::kBetter,
       Topic::kVerdict, "", "verdict", was, now});
  const auto exact = [](const Field& report) { return report.at("bit_exact").boolean(); };
  diff.add({exact(after) ? Effect::kBetter : Effect::kWorse, Topic::kVerdict, "",
            "shown to be bit-exact", exact(before) ? "yes" : "no", exact(after) ? "yes" : "no"});
}

// A host's name is left out, as a hosted runner has a new one every time.
void compare_runs(const Field& before, const Field& after, Diff& diff) {
  const auto add = [&](const char* what, const auto& words) {
    diff.add({Effect::kChanged, Topic::kRun, "", what, words(before), words(after)});
  };
  add("plangate", [](const Field& report) {
    return fmt::format("{} ({})", report.string_or("program_version", "version not recorded"),
                       report.string_or("program", "not hashed").substr(0, 12));
  });
  add("contract", [](const Field& report) { return std::to_string(report.at("contract").size()); });
  add("hash of the policy", [](const Field& report) {
    const auto policy = report.find("policy");
    return policy ? policy->at("sha256").string().substr(0, 12) : "none";
  });
  add("processor", [](const Field& report) {
    std::set<std::string> all;
    for (const Field& run : report.items_in("runs"))
      all.insert(run.at("machine").at("processor").string());
    return all.empty() ? "not recorded" : join(all);
  });
}

// An older report has no date, and is taken with all its waivers.
std::vector<Standing> standings_on_its_day(const Field& report) {
  report.format_version(kReportFormat, 1);
  return standings(report, report.string_or("date", "").substr(0, 10));
}

}  // namespace

Path document_at(const Path& place) {
  if (!is_folder(place)) return place;
  require_finished(place);
  if (!is_present(place / kReportFile))
    refuse(Reason::kFileMissing, fmt::format("{} has no {}", place.string(), kReportFile),
           "give a folder that `plangate gate --report` wrote");
  return place / kReportFile;
}

void compare_reports(const Field& before, const Field& after, Diff& diff) {
  const std::vector<Standing> was = standings_on_its_day(before);
  const std::vector<Standing> now = standings_on_its_day(after);
  compare_verdicts(before, after, diff);
  compare_matrices(subjects_of(before, was), subjects_of(after, now), diff);
  compare_waivers(before, after, diff);
  compare_runs(before, after, diff);
}

Json since_record(const Path& earlier) {
  const JsonOrigin origin{document_at(earlier), Reason::kReportInvalid,
                          "give --since the report of an earlier run"};
  Json report = read_json(origin.file);
  // Whatever would be refused after the run is refused now.
  Diff trial;
  compare_reports(Field(report, origin), Field(report, origin), trial);
  std::erase_if(report.members(),
                [](const Json::Member& member) { return member.first == "since"; });
  return Json::object({{"name", earlier.string()}, {"report", std::move(report)}});
}

std::optional<Diff> changes_since(const Field& report) {
  const auto since = report.find("since");
  if (!since) return std::nullopt;
  Diff diff{"report", since->at("name").string(), "this run"};
  compare_reports(since->at("report"), report, diff);
  return diff;
}

}  // namespace plangate::gates
