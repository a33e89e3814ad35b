// SPDX-License-Identifier: Apache-2.0
#include "gates/release/standing.h"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <map>
#include <span>

namespace plangate::gates {
namespace {

bool compares_bits(std::string_view gate) {
  return gate == "kernels" || gate == "forward" || gate == "invariance" || gate == "draft";
}

void find_waiver(const Field& report, Standing& standing) {
  const auto policy = report.find("policy");
  for (const Field& waiver : policy ? policy->at("waivers").items() : std::vector<Field>()) {
    if (!covers(waiver, standing)) continue;
    if (waiver.at("expires").string() >= today()) {
      standing.waiver = waiver;
      return;
    }
    standing.remark += "; a waiver expired on " + waiver.at("expires").string();
  }
}

std::string_view verdict_of(std::span<const Standing> all) {
  const auto open = [&](std::string_view status) {
    return std::ranges::any_of(
        all, [&](const Standing& each) { return each.status == status && !each.waiver; });
  };
  if (open("fail") || open("skipped")) return "fail";
  if (open("inconclusive")) return "inconclusive";
  if (open("within_tolerance")) return "pass_within_tolerance";
  return std::ranges::any_of(all, [](const Standing& each) { return each.waiver.has_value(); })
             ? "pass_with_waivers"
             : "pass";
}

std::string subject_words(const Field& report) {
  const std::vector<Field> subjects = report.at("subjects").items();
  if (report.find("policy") || subjects.size() != 1 || !subjects.front().find("opened"))
    return "the policy";
  const Field opened = subjects.front().at("opened");
  const Field code = opened.at("code");
  const std::string signing = code.string_or("signing", "");
  return fmt::format("{} on {} ({}{})", subjects.front().at("model").string(),
                     opened.at("name").string(), opened.at("basis").string(),
                     signing == "signed"     ? ", signed by " + code.at("key").string()
                     : signing == "unsigned" ? ", unsigned"
                                             : "");
}

}  // namespace

std::string Standing::job() const { return fmt::format("{} of {} on {}", gate, model, target); }

std::string today() { return fmt::format("{:%Y-%m-%d}", fmt::gmtime(std::time(nullptr))); }

bool covers(const Field& waiver, const Standing& job) {
  return waiver.at("gate").string() == job.gate &&
         waiver.string_or("model", job.model) == job.model &&
         waiver.string_or("target", job.target) == job.target;
}

std::vector<Standing> standings(const Field& report) {
  std::map<std::pair<std::size_t, std::string>, Field> results;
  for (const Field& result : report.at("gates").items()) {
    if (!results.emplace(std::pair{result.at("subject").size(), result.at("name").string()}, result)
             .second)
      result.reject("the only result of its job");
  }
  std::vector<Standing> all;
  for (std::size_t index = 0; const Field& subject : report.at("subjects").items()) {
    for (const Field& gate : subject.at("required").items()) {
      Standing& own = all.emplace_back(Standing{subject.at("model").string(),
                                                subject.at("target").string(),
                                                gate.string(),
                                                "absent",
                                                {},
                                                {},
                                                "it is in another shard"});
      const auto found = results.extract({index, own.gate});
      if (found.empty()) continue;
      own.result = found.mapped();
      own.status = found.mapped().at("outcome").string();
      own.remark = found.mapped().at("summary").string();
      if (own.status != "pass" && own.status != "fail" && own.status != "skipped" &&
          own.status != "inconclusive")
        found.mapped().at("outcome").reject("an outcome");
      if (own.status == "pass" && subject.find("tolerance_bits") && compares_bits(own.gate))
        own.status = "within_tolerance";
      if (own.status != "pass") find_waiver(report, own);
    }
    ++index;
  }
  if (!results.empty()) results.begin()->second.reject("a result of a required gate");
  if (all.empty()) report.at("subjects").reject("at least one, with a required gate");
  return all;
}

void conclude(Json& report) {
  const JsonOrigin origin = report_origin("the report");
  const Json given = report;
  const Field root(given, origin);
  const std::vector<Standing> all = standings(root);
  const std::vector<Field> subjects = root.at("subjects").items();
  const bool tolerant = std::ranges::any_of(
      subjects, [](const Field& subject) { return subject.find("tolerance_bits").has_value(); });
  const std::string_view verdict =
      verdict_of(all) == "pass" && tolerant ? "pass_within_tolerance" : verdict_of(all);
  report["verdict"] = verdict;
  report["bit_exact"] = verdict == "pass" && std::ranges::any_of(all, [](const Standing& each) {
                          return each.result && (each.gate == "kernels" || each.gate == "forward");
                        });
  if (subjects.size() != 1) return;
  for (const char* key : {"model", "target", "seed", "budget"})
    report[key] = subjects.front().at(key).json();
  report["tolerance_bits"] = tolerant ? subjects.front().at("tolerance_bits").json() : Json();
  const auto opened = subjects.front().find("opened");
  if (!opened) return;
  report["target"] = opened->at("name").json();
  for (const char* key : {"code", "basis"}) report[key] = opened->at(key).json();
}

std::string verdict_line(const Field& report) {
  const std::string& verdict = report.at("verdict").string();
  const std::vector<Standing> all = standings(report);
  std::vector<std::string> failed;  // Of the subject in hand.
  std::vector<std::string> failures;
  std::size_t waived = 0;
  std::size_t ran = 0;
  for (const Standing& each : all) {
    if (each.result && !each.is_clear() && each.status != "within_tolerance")
      failed.push_back(each.gate);
    const bool ends_its_subject =
        &each == &all.back() || (&each)[1].model != each.model || (&each)[1].target != each.target;
    if (ends_its_subject && !failed.empty()) {
      failures.push_back(report.find("policy")
                             ? Standing{each.model, each.target, join(failed)}.job()
                             : join(failed));
      failed.clear();
    }
    waived += each.waiver ? 1 : 0;
    ran += each.result ? 1 : 0;
  }
  const std::string subject = subject_words(report);
  if (!verdict.starts_with("pass"))
    return fmt::format("{}: {} did not pass {}\n", verdict == "fail" ? "FAIL" : "INCONCLUSIVE",
                       subject, join(failures, "; "));
  std::string share = report.number_or("budget", 1) < 1
                          ? fmt::format(", at a budget of {}", report.at("budget").number())
                          : "";
  if (const auto shard = report.find("shard"))
    share += fmt::format(", in shard {}/{}", shard->at("index").size(), shard->at("count").size());
  if (verdict == "pass_within_tolerance") {
    return fmt::format("PASS WITHIN TOLERANCE, NOT BIT-EXACT: {} is within the bounds{}{}\n",
                       subject,
                       report.find("tolerance_bits")
                           ? fmt::format(" for {}-bit floats", report.at("tolerance_bits").size())
                           : "",
                       share);
  }
  return fmt::format("PASS{}: {} passed {} of {} gates{}\n",
                     waived == 0 ? "" : fmt::format(" WITH {} WAIVED", waived), subject,
                     ran - waived, ran, share);
}

}  // namespace plangate::gates
