// SPDX-License-Identifier: Apache-2.0
#include "gates/release/report_folder.h"

#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <map>
#include <utility>
#include <vector>

#include "engine/core/output.h"
#include "gates/release/standing.h"

namespace plangate::gates {
namespace {

struct Form {
  const char* file;
  std::string (*make)(const Field&);
};
constexpr std::array kForms{Form{"junit.xml", to_junit}, Form{"summary.md", to_markdown},
                            Form{"report.html", to_page}};

[[noreturn]] void refuse_merge(const std::string& problem) {
  refuse(Reason::kReportsMismatch, problem,
         "give each shard of one run once, all from the same build and the same files");
}

// What all shards must agree on. A target is opened only where one of its jobs runs.
Json shared_part(Json report) {
  Json part = Json::object({{"program", report["program"]},
                            {"contract", report["contract"]},
                            {"policy", report["policy"]},
                            {"subjects", report["subjects"]}});
  for (Json& subject : part["subjects"].items()) subject["opened"] = Json();
  return part;
}

// `seen` has what ran as each target. Machines may differ in their instruction sets.
void take_targets(Json& merged, const Field& shard, std::map<std::string, Json>& seen) {
  for (std::size_t i = 0; const Field& subject : shard.at("subjects").items()) {
    Json& known = merged["subjects"].items()[i++]["opened"];
    const auto opened = subject.find("opened");
    if (!opened) continue;
    if (known.is_null()) known = opened->json();
    const std::string& target = subject.at("target").string();
    const std::string& name = opened->at("name").string();
    const Json own = Json::object({{"name", name.starts_with("cpu:") ? "cpu" : name},
                                   {"basis", opened->at("basis").json()},
                                   {"kernel_set", opened->string_or("kernel_set", "")}});
    const std::string key =
        opened->find("in_pack") ? target + "\n" + subject.at("model").string() : target;
    if (const auto difference = first_difference(seen.try_emplace(key, own).first->second, own))
      refuse_merge(fmt::format("{} ran {} with another kernel set than an earlier job did: {}",
                               shard.file(), target, *difference));
  }
}

void take_cases(const Path& shard, const Path& staged, const Path& folder, Json& gate) {
  for (Json& failure : gate["failures"].items()) {
    const Json* replay = failure.find("replay");
    const Path name = replay != nullptr && replay->get<std::string>() != nullptr
                          ? Path(*replay->get<std::string>()).filename()
                          : Path();
    if (name.empty() || !is_present(shard / "cases" / name)) continue;
    make_folders(staged / "cases");
    write_file(staged / "cases" / name, MappedFile(shard / "cases" / name).bytes());
    failure["replay"] = (folder / "cases" / name).string();
  }
}

}  // namespace

void check_replaceable(const Path& folder, std::string_view policy) {
  const auto keep = [&](const Path& file) {
    if (is_present(file) && !is_present(folder / kReportFile) && !is_present(folder / kWorkFolder))
      refuse(Reason::kOutputExists, file.string() + " is of no report, and would be replaced",
             "give another folder");
  };
  for (const Form& form : kForms) keep(folder / form.file);
  if (const Path file = folder / kPolicyFile;
      !policy.empty() && is_present(file) && read_file(file) != policy)
    keep(file);
  if (is_present(folder / kStatementFile))
    refuse(
        Reason::kOutputExists,
        fmt::format("{} has been signed off, and a new report would spoil that", folder.string()),
        "give another folder");
}

void remove_report(const Path& folder) {
  std::filesystem::remove(folder / kReportFile);
  for (const Form& form : kForms) std::filesystem::remove(folder / form.file);
}

void write_report(const Path& folder, const Json& report, std::string_view policy) {
  const JsonOrigin origin = report_origin(folder / kReportFile);
  if (!policy.empty()) write_file(folder / kPolicyFile, policy);
  for (const Form& form : kForms) write_file(folder / form.file, form.make(Field(report, origin)));
  write_file(folder / kReportFile, report.dump());
}

Json read_report(const Path& folder) {
  if (is_present(folder / kWorkFolder) && !is_present(folder / kReportFile))
    refuse(Reason::kReportInvalid, fmt::format("the run in {} has not finished", folder.string()),
           "give the same gate command again, and it will resume");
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

Json merge_reports(std::span<const Path> shards, const Path& folder) {
  if (is_present(folder) && (!is_folder(folder) || !list_folder(folder).empty()))
    refuse(Reason::kOutputExists,
           fmt::format("{} exists, and is not an empty folder", folder.string()), "give a new one");
  TempFolder staged(folder);
  Json merged = read_report(shards.front());
  const Json shared = shared_part(merged);
  std::map<std::size_t, std::pair<Json, Path>> results;  // By job.
  std::map<std::string, Json> targets;
  for (const Path& shard : shards) {
    const Json json = read_report(shard);
    const JsonOrigin origin = report_origin(shard / kReportFile);
    const Field report(json, origin);
    if (const auto difference = first_difference(shared, shared_part(json)))
      refuse_merge(fmt::format("{} is not of the same run as {}: {}", shard.string(),
                               shards.front().string(), *difference));
    take_targets(merged, report, targets);
    for (std::size_t job = 0; const Standing& each : standings(report)) {
      if (each.result && !results.try_emplace(job, each.result->json(), shard).second)
        refuse_merge(fmt::format("{} is in both {} and {}", each.job(),
                                 results.at(job).second.string(), shard.string()));
      ++job;
    }
  }
  merged["shard"] = Json();
  merged["gates"] = Json::Array();
  for (auto& [job, result] : results)
    take_cases(result.second, staged.path(), folder,
               merged["gates"].items().emplace_back(result.first));
  const JsonOrigin origin = report_origin(folder / kReportFile);
  std::vector<std::string> gaps;
  for (const Standing& each : standings(Field(merged, origin))) {
    if (!each.result) gaps.push_back(each.job());
  }
  if (!gaps.empty()) refuse_merge("no shard has " + join(gaps));
  conclude(merged);
  write_report(staged.path(), merged,
               merged["policy"].is_null() ? "" : read_file(shards.front() / kPolicyFile));
  staged.move_to(folder);
  return merged;
}

}  // namespace plangate::gates
