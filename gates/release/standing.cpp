// SPDX-License-Identifier: Apache-2.0
#include "gates/release/standing.h"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "gates/checks/table.h"
#include "gates/release/facts.h"

namespace plangate::gates {
namespace {

// A report may name a gate that this program lacks.
bool compares_bits(std::string_view name) {
  const auto gate = std::ranges::find(all_gates(), name, &Gate::name);
  return gate != all_gates().end() && gate->compares_bits;
}

// An older report does not say so, but it has the hash of any baseline.
bool only_recorded(const Field& result, const Field& subject) {
  const auto hashes = subject.find("hashes");
  return result.boolean_or(
      "recorded_only", result.at("name").string() == "cost" && hashes && !hashes->find("baseline"));
}

void take_result(const Field& result, const Field& subject, Standing& own) {
  own.result = result;
  own.status = result.at("outcome").string();
  own.remark = result.at("summary").string();
  if (own.status != "pass" && own.status != "fail" && own.status != "skipped" &&
      own.status != "inconclusive")
    result.at("outcome").reject("an outcome");
  if (own.status != "pass") return;
  if (subject.find("tolerance_bits") && compares_bits(own.gate)) own.status = "within_tolerance";
  if (only_recorded(result, subject)) {
    own.status = "recorded";
    own.remark = "it has no baseline, so its figures were held to nothing; " + own.remark;
  }
}

void find_waiver(std::span<const Field> waivers, const std::string& day, Standing& standing) {
  for (const Field& waiver : waivers) {
    if (!covers(waiver, standing)) continue;
    if (waiver.at("expires").string() >= day) {
      standing.waiver = waiver;
      return;
    }
    standing.remark += "; a waiver expired on " + waiver.at("expires").string();
  }
}

// Each subject that ran `kernels` or `forward` must have had bits checked on its target. An older
// report does not count those cases, and keeps its meaning.
bool shows_the_targets_bits(std::span<const Standing> all) {
  std::map<std::size_t, bool> shown;
  for (const Standing& each : all) {
    if (each.result && (each.gate == "kernels" || each.gate == "forward"))
      shown[each.subject] = shown[each.subject] || each.result->size_or("target_cases", 1) > 0;
  }
  return !shown.empty() && std::ranges::all_of(shown, [](const auto& own) { return own.second; });
}

Json tally_json(Tally tally) {
  return Json::object({{"gates", tally.ran},
                       {"passed", Json::object({{"target", tally.passed_by["target"]},
                                                {"pack", tally.passed_by["pack"]},
                                                {"plangate", tally.passed_by["plangate"]}})},
                       {"waived", tally.waived},
                       {"recorded", tally.recorded},
                       {"cases", tally.cases},
                       {"planned_cases", tally.planned_cases},
                       {"target_cases", tally.target_cases ? Json(*tally.target_cases) : Json()}});
}

void name_the_only_subject(const Field& root, Json& report) {
  const std::vector<Field> subjects = root.at("subjects").items();
  if (subjects.size() != 1) return;
  const Field& subject = subjects.front();
  for (const char* key : {"model", "target", "seed", "budget"})
    report[key] = subject.at(key).json();
  const auto bits = subject.find("tolerance_bits");
  report["tolerance_bits"] = bits ? bits->json() : Json();
  const auto opened = subject.find("opened");
  if (!opened) return;
  report["target"] = opened->at("name").json();
  for (const char* key : {"code", "basis"}) report[key] = opened->at(key).json();
  if (const auto source = opened->find("basis_source")) report["basis_source"] = source->json();
}

}  // namespace

std::string Standing::job() const { return fmt::format("{} of {} on {}", gate, model, target); }

std::string Standing::tests() const {
  if (result && result->find("tests")) return result->at("tests").string();
  // Older reports do not say.
  const std::span<const Gate> known = all_gates();
  const auto row = std::ranges::find(known, gate, &Gate::name);
  return std::string(name_of(row == known.end() ? Tested::kPlangate : row->tests));
}

Tally::Tally(std::span<const Standing> all) {
  for (const Standing& each : all) {
    if (!each.result) continue;
    ++ran;
    if (each.waiver) {
      ++waived;
    } else if (each.status == "recorded") {
      ++recorded;
    } else if (each.status == "pass" || each.status == "within_tolerance") {
      ++passed;
      ++passed_by[each.tests()];
    }
    for (const Field& row : each.result->items_in("coverage")) {
      cases += row.at("run").size();
      planned_cases += row.at("planned").size();
      if (row.string_or("tests", each.tests()) == "plangate")
        plangate_cases += row.at("run").size();
    }
    if (const auto count = each.result->find("target_cases"))
      target_cases = target_cases.value_or(0) + count->size();
  }
}

bool has_audit(const Field& report) {
  return std::ranges::any_of(report.at("subjects").items(), [](const Field& subject) {
    return subject.find("audit").has_value();
  });
}

std::string today() { return fmt::format("{:%Y-%m-%d}", fmt::gmtime(std::time(nullptr))); }

bool covers(const Field& waiver, const Standing& job) {
  return waiver.at("gate").string() == job.gate &&
         waiver.string_or("model", job.model) == job.model &&
         waiver.string_or("target", job.target) == job.target;
}

std::vector<Standing> standings(const Field& report, const std::string& day) {
  std::map<std::pair<std::size_t, std::string>, Field> results;
  for (const Field& result : report.at("gates").items()) {
    if (!results.emplace(std::pair{result.at("subject").size(), result.at("name").string()}, result)
             .second)
      result.reject("the only result of its job");
  }
  const auto policy = report.find("policy");
  const std::vector<Field> waivers = policy ? policy->at("waivers").items() : std::vector<Field>();
  std::vector<Standing> all;
  for (std::size_t index = 0; const Field& subject : report.at("subjects").items()) {
    for (const Field& gate : subject.at("required").items()) {
      Standing& own = all.emplace_back(Standing{.model = subject.at("model").string(),
                                                .target = subject.at("target").string(),
                                                .gate = gate.string(),
                                                .status = "absent",
                                                .remark = "it is in another shard",
                                                .subject = index,
                                                .under_policy = policy.has_value()});
      const auto found = results.extract({index, own.gate});
      if (found.empty()) continue;
      take_result(found.mapped(), subject, own);
      if (own.status != "pass") find_waiver(waivers, day, own);
    }
    ++index;
  }
  if (!results.empty()) results.begin()->second.reject("a result of a required gate");
  if (all.empty()) report.at("subjects").reject("at least one, with a required gate");
  return all;
}

std::span<const Standing> of_subject(std::span<const Standing> all, std::size_t subject) {
  return {std::ranges::lower_bound(all, subject, {}, &Standing::subject),
          std::ranges::upper_bound(all, subject, {}, &Standing::subject)};
}

std::string_view verdict_of(const Field& report, std::span<const Standing> all) {
  const auto open = [&](std::string_view status) {
    return std::ranges::any_of(
        all, [&](const Standing& each) { return each.status == status && !each.is_clear(); });
  };
  if (open("fail") || open("skipped") || open("recorded")) return "fail";
  if (open("inconclusive")) return "inconclusive";
  if (open("within_tolerance")) return "pass_within_tolerance";
  if (std::ranges::any_of(all, [](const Standing& each) { return each.waiver.has_value(); }))
    return "pass_with_waivers";
  const auto tolerant = [](const Field& own) { return own.find("tolerance_bits").has_value(); };
  return std::ranges::any_of(report.at("subjects").items(), tolerant) ? "pass_within_tolerance"
                                                                      : "pass";
}

void conclude(Json& report) {
  const JsonOrigin origin = report_origin("the report");
  const Json given = report;
  const Field root(given, origin);
  const std::vector<Standing> all = standings(root);
  const std::string_view verdict = verdict_of(root, all);
  report["verdict"] = verdict;
  report["bit_exact"] = verdict == "pass" && shows_the_targets_bits(all) && !has_audit(root);
  report["tally"] = tally_json(Tally(all));
  Json::Array results;
  for (const Standing& each : all) {
    if (!each.result) continue;
    Json& result = results.emplace_back(each.result->json());
    result["status"] = each.status;
    result["waiver"] = each.waiver ? each.waiver->json() : Json();
  }
  report["gates"] = std::move(results);

  name_the_only_subject(root, report);
  report["summary"] = verdict_line(Field(report, origin));
}

}  // namespace plangate::gates
