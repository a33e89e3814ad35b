// SPDX-License-Identifier: Apache-2.0
#include "gates/release/statement.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "gates/release/facts.h"
#include "gates/release/report_folder.h"
#include "gates/release/signatures.h"
#include "gates/release/subject.h"

namespace plangate::gates {
namespace {

constexpr std::string_view kStatementType = "https://in-toto.io/Statement/v1";
constexpr std::string_view kPredicateType = "urn:plangate:signoff:v1";

// By path within the folder. The statement and its signatures are left out.
std::map<std::string, std::string> hashes_in(const Path& folder) {
  std::map<std::string, std::string> hashes;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder);
    if (entry.is_symlink() || !(entry.is_directory() || entry.is_regular_file()))
      refuse_altered(entry.path(), "is not a plain file");
    if (entry.is_regular_file() && name != kStatementFile && !is_signature_name(name))
      hashes[name] = sha256_of(entry.path());
  }
  return hashes;
}

// An older report may lack any of them.
void copy_keys(const Field& from, std::initializer_list<const char*> keys, Json& to) {
  for (const char* key : keys) {
    if (const auto value = from.find(key)) to[key] = value->json();
  }
}

void require_clear(const Field& report, std::span<const Standing> all) {
  const Tally tally(all);
  std::vector<std::string> obstacles;
  bool lacks_baseline = false;
  for (const Standing& each : all) {
    if (each.is_clear() && tally.recorded != all.size()) continue;
    obstacles.push_back(fmt::format("{} is {} ({})", each.job(), each.status, each.remark));
    lacks_baseline = lacks_baseline || each.status == "recorded";
  }
  if (obstacles.empty()) return;
  refuse(
      Reason::kGateNotPassed, join(obstacles, "; "),
      report.find("shard")
          ? "merge the shards first"
          : fmt::format("{} and run the gates again{}",
                        lacks_baseline ? "give it a baseline" : "mend it",
                        report.find("policy")
                            ? ", or add a waiver to the policy and apply it with `plangate waive`"
                            : ""));
}

Json predicate_of(const Field& report) {
  const std::vector<Standing> all = standings(report);
  require_clear(report, all);
  Json::Array gates;
  Json::Array waived;
  for (const Standing& each : all) {
    const Tally tally({&each, 1});
    Json& row = gates.emplace_back(Json::object({{"model", each.model},
                                                 {"target", each.target},
                                                 {"gate", each.gate},
                                                 {"status", each.status},
                                                 {"tests", each.tests()},
                                                 {"cases", tally.cases},
                                                 {"planned_cases", tally.planned_cases}}));
    copy_keys(each.result.value(), {"target_cases", "claims"}, row);
    if (!each.waiver) continue;
    row["waiver"] = each.waiver->json();
    copy_keys(each.result.value(), {"summary", "notes", "figures", "failures"},
              waived.emplace_back(row));
  }
  Json::Array uncovered;
  for (const Field& subject : report.at("subjects").items()) {
    for (const Field& gate : subject.at("not_covered").items())
      uncovered.push_back(Json::object({{"model", subject.at("model").json()},
                                        {"target", subject.at("target").json()},
                                        {"gate", gate.json()}}));
  }
  Json predicate = Json::object(
      {{"date", today()},
       {"summary", verdict_line(report)},
       {"contract", report.at("contract").json()},
       {"program", report.at("program").json()},
       {"policy", report.find("policy") ? report.at("policy").at("sha256").json() : Json()},
       {"subjects", report.at("subjects").json()},
       {"gates", gates},
       {"waived", waived},
       {"not_covered", uncovered}});
  copy_keys(report, {"program_version", "runs"}, predicate);
  if (const auto policy = report.find("policy")) copy_keys(*policy, {"run_under"}, predicate);
  return predicate;
}

// What every version's statement says, and says alike.
Json lasting_part(const Field& predicate) {
  Json part = Json::object();
  copy_keys(predicate, {"contract", "program", "policy", "subjects", "not_covered"}, part);
  for (const char* list : {"gates", "waived"}) {
    part[list] = Json::Array();
    for (const Field& row : predicate.at(list).items())
      copy_keys(row, {"model", "target", "gate", "status", "waiver"},
                part[list].items().emplace_back(Json::object()));
  }
  return part;
}

Json in_toto_subject(const std::string& name, const std::string& sha256) {
  return Json::object({{"name", name}, {"digest", Json::object({{"sha256", sha256}})}});
}

}  // namespace

Json statement_of(const Path& folder, const Field& report) {
  const Json predicate = predicate_of(report);
  const std::map<std::string, std::string> hashes = hashes_in(folder);
  if (const auto policy = report.find("policy");
      policy && sha256_of(folder / kPolicyFile) != policy->at("sha256").string())
    refuse_altered(folder / kPolicyFile, "is not the policy that was run");
  Json::Array subjects;
  for (const auto& [name, hash] : hashes) subjects.push_back(in_toto_subject(name, hash));
  // in-toto's tools find a statement by the digests of its subjects, so each model is one too.
  std::set<std::pair<std::string, std::string>> models;
  for (const Field& subject : report.at("subjects").items()) {
    if (!subject.find("audit"))
      models.emplace(subject.at("model").string(), subject.at("hashes").at("container").string());
  }
  for (const auto& [name, hash] : models) {
    subjects.push_back(in_toto_subject("model:" + name, hash));
    subjects.back()["annotations"] = Json::object({{"kind", "model"}});
  }
  return Json::object({{"_type", kStatementType},
                       {"subject", subjects},
                       {"predicateType", kPredicateType},
                       {"predicate", predicate}});
}

void check_files(const Path& folder, const Field& statement) {
  if (statement.string_or("_type", "") != kStatementType ||
      statement.string_or("predicateType", "") != kPredicateType)
    refuse(Reason::kVersionUnsupported,
           fmt::format("{} is not a statement of {}", statement.file(), kPredicateType),
           "use the plangate that wrote it");
  std::map<std::string, std::string> hashes = hashes_in(folder);
  for (const Field& file : statement.at("subject").items()) {
    if (const auto notes = file.find("annotations");
        notes && notes->string_or("kind", "") == "model")
      continue;
    const auto found = hashes.extract(file.at("name").string());
    if (found.empty() || found.mapped() != file.at("digest").at("sha256").string())
      refuse_altered(folder / file.at("name").string(),
                     found.empty() ? "is missing" : "has changed since it was signed off");
  }
  if (!hashes.empty())
    refuse_altered(folder / hashes.begin()->first, "was added after the sign-off");
}

void check_predicate(const Field& statement, const Field& report) {
  const Json fresh = predicate_of(report);
  const JsonOrigin origin = report_origin(report.file());
  if (const auto difference = first_difference(lasting_part(Field(fresh, origin)),
                                               lasting_part(statement.at("predicate"))))
    refuse_altered(statement.file(), "does not say what its report does: " + *difference);
}

}  // namespace plangate::gates
