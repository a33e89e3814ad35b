// SPDX-License-Identifier: Apache-2.0
#include "gates/release/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/output.h"
#include "gates/release/report_folder.h"
#include "gates/release/shard_reader.h"
#include "gates/release/standing.h"
#include "gates/release/subject.h"

namespace plangate::gates {
namespace {

[[noreturn]] void refuse_merge(const std::string& problem) {
  refuse(Reason::kReportsMismatch, problem,
         "give each shard of one run once, all from the same build and the same files");
}

[[noreturn]] void refuse_occupied(const Path& folder) {
  refuse(Reason::kOutputExists,
         fmt::format("{} exists, and is not an empty folder", folder.string()), "give a new one");
}

// What all shards must agree on, beside each subject.
Json shared_part(const Field& report) {
  const auto policy = report.find("policy");
  return Json::object({{"program", report.at("program").string()},
                       {"contract", report.at("contract").json()},
                       {"policy", policy ? Json::object({{"sha256", policy->at("sha256").string()},
                                                         {"waivers", policy->at("waivers").json()}})
                                         : Json()},
                       {"subjects", report.at("subjects").json().get<Json::Array>()->size()}});
}

// A target is opened only where one of its jobs runs.
Json unopened(Json subject) {
  subject["opened"] = Json();
  return subject;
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

class Merger {
 public:
  explicit Merger(const Path& first) : first_(first), merged_(read_report(first)) {
    const JsonOrigin origin = report_origin(first / kReportFile);
    shared_ = shared_part(Field(merged_, origin));
  }

  void add(const Path& shard) {
    const JsonOrigin origin = report_origin(shard / kReportFile);
    const Json json = reader_.read(origin.file);
    const Field report(json, origin);
    require_same(shared_, shared_part(report), shard, "");
    const Json::Array& subjects = *report.at("subjects").json().get<Json::Array>();
    for (std::size_t i = 0; i < subjects.size(); ++i) {
      if (subjects[i].is_null()) continue;
      const Field subject(subjects[i], origin, fmt::format("subjects[{}]", i));
      Json& known = merged_["subjects"].items()[i];
      require_same(unopened(known), unopened(subjects[i]), shard, fmt::format("subjects[{}].", i));
      if (subject.find("opened")) take_target(subject, known["opened"]);
    }
    for (const Field& result : report.at("gates").items()) take_result(result, shard);
    for (const Field& run : report.items_in("runs")) {
      const auto own = run.find("shard");
      runs_.emplace(own ? own->at("index").size() : 0, run.json());
      date_ = std::max(date_, run.at("date").string());
    }
  }

  // Copies the cases to `staged`, and names them as they will be in `folder`.
  Json finish(const Path& staged, const Path& folder) {
    merged_["shard"] = Json();
    merged_["gates"] = Json::Array();
    for (auto& [job, result] : results_) {
      take_cases(result.second, staged, folder, result.first);
      merged_["gates"].items().push_back(std::move(result.first));
    }
    if (!runs_.empty()) {
      merged_["date"] = date_;
      merged_["runs"] = Json::Array();
      for (const auto& run : runs_) merged_["runs"].items().push_back(run.second);
    }
    if (!merged_["policy"].is_null()) merged_["policy"]["copied"] = true;
    const JsonOrigin origin = report_origin(folder / kReportFile);
    std::vector<std::string> gaps;
    for (const Standing& each : standings(Field(merged_, origin))) {
      if (!each.result) gaps.push_back(each.job());
    }
    if (!gaps.empty()) refuse_merge("no shard has " + join(gaps));
    conclude(merged_);
    return std::move(merged_);
  }

 private:
  void require_same(const Json& known, const Json& own, const Path& shard,
                    const std::string& place) const {
    if (const auto difference = first_difference(known, own))
      refuse_merge(fmt::format("{} is not of the same run as {}: {}{}", shard.string(),
                               first_.string(), place, *difference));
  }

  // Machines may differ in their instruction sets, and then the report names each.
  void take_target(const Field& subject, Json& known) {
    const Field opened = subject.at("opened");
    const std::string& target = subject.at("target").string();
    const std::string& name = opened.at("name").string();
    const Json own = Json::object({{"name", name.starts_with("cpu:") ? "cpu" : name},
                                   {"basis", opened.at("basis").json()},
                                   {"device", opened.at("code").string_or("device", "")},
                                   {"kernel_set", opened.string_or("kernel_set", "")}});
    const std::string key =
        opened.find("in_pack") ? target + "\n" + subject.at("model").string() : target;
    if (const auto difference = first_difference(targets_.try_emplace(key, own).first->second, own))
      refuse_merge(fmt::format("{} ran {} with another kernel set than an earlier job did: {}",
                               subject.file(), target, *difference));
    if (known.is_null()) known = opened.json();
    if (known["name"] == Json(name)) return;
    Json& others = known["also_named"];
    if (others.get<Json::Array>() == nullptr) others = Json::Array();
    if (std::ranges::count(others.items(), Json(name)) == 0) others.items().emplace_back(name);
  }

  void take_result(const Field& result, const Path& shard) {
    static_cast<void>(result.at("failures").items());
    Json::Array& subjects = merged_["subjects"].items();
    const std::size_t index = result.at("subject").size(0, subjects.size() - 1);
    const std::string& gate = result.at("name").string();
    const auto [found, is_new] = results_.try_emplace({index, gate}, result.json(), shard);
    if (is_new) return;
    const Standing job{*subjects[index]["model"].get<std::string>(),
                       *subjects[index]["target"].get<std::string>(), gate};
    refuse_merge(fmt::format("{} is in both {} and {}", job.job(), found->second.second.string(),
                             shard.string()));
  }

  Path first_;
  Json merged_;
  Json shared_;
  ShardReader reader_;
  std::map<std::pair<std::size_t, std::string>, std::pair<Json, Path>> results_;  // By job.
  std::map<std::string, Json> targets_;    // What ran as each.
  std::multimap<std::size_t, Json> runs_;  // By shard.
  std::string date_;
};

// The policy as the shards ran it, from the first that still has it.
std::string policy_text(std::span<const Path> shards, const Json& policy) {
  if (policy.is_null()) return "";
  for (const Path& shard : shards) {
    const Path file = shard / kPolicyFile;
    if (is_present(file) && Json(sha256_of(file)) == *policy.find("sha256")) return read_file(file);
  }
  refuse_merge(fmt::format("no shard has the {} that was run", kPolicyFile));
}

}  // namespace

Json merge_reports(std::span<const Path> shards, const Path& folder, const Json& since) {
  const bool occupied = is_occupied(folder);
  if (occupied && !is_present(folder / kReportFile)) refuse_occupied(folder);
  std::ranges::for_each(shards, require_finished);
  TempFolder staged(folder);
  Merger merger(shards.front());
  for (const Path& shard : shards) merger.add(shard);
  Json merged = merger.finish(staged.path(), folder);
  if (!since.is_null()) merged["since"] = since;
  if (occupied) {
    if (read_file(folder / kReportFile) != merged.dump()) refuse_occupied(folder);
    return merged;
  }
  write_report(staged.path(), merged, policy_text(shards, merged["policy"]));
  staged.move_to(folder);
  return merged;
}

}  // namespace plangate::gates
