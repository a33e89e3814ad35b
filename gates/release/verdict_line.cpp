// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/escape.h"
#include "gates/release/facts.h"

namespace plangate::gates {
namespace {

std::string budget_words(const Field& subject) {
  const double budget = subject.at("budget").number();
  return budget == 1 ? "" : fmt::format(", at a budget of {}", budget);
}

// "forward, cost", or under a policy "forward, cost of chat on board; ...".
std::string failure_words(std::span<const Standing> all, bool with_subjects) {
  std::vector<std::string> failures;
  for (std::size_t subject = 0; subject <= all.back().subject; ++subject) {
    const std::span<const Standing> own = of_subject(all, subject);
    std::vector<std::string> gates;
    for (const Standing& each : own) {
      if (each.result && !each.is_clear() && each.status != "within_tolerance")
        gates.push_back(each.gate + (each.status == "recorded" ? " (only recorded)" : ""));
    }
    if (gates.empty()) continue;
    failures.push_back(own.front().under_policy || with_subjects
                           ? Standing{own.front().model, own.front().target, join(gates)}.job()
                           : join(gates));
  }
  return join(failures, "; ");
}

// What a policy's names stand for. The weakest evidence comes first, so that a long list cannot
// hide it.
std::string policy_targets(std::span<const Field> subjects, std::span<const Standing> all) {
  constexpr std::size_t kMostShown = 8;
  std::set<std::pair<bool, std::string>> targets;
  for (std::size_t i = 0; i < subjects.size(); ++i) {
    const Tally tally(of_subject(all, i));
    if (tally.ran == 0) continue;
    const std::string& alias = subjects[i].at("target").string();
    const std::string real = real_target(subjects[i]);
    const bool untested = tally.target_cases == std::size_t{0};
    targets.emplace(is_full_run_on_hardware(subjects[i]) && !untested,
                    fmt::format("{}{} ({}{}{})", real.starts_with(alias) ? "" : alias + " = ", real,
                                basis_words(subjects[i]), budget_words(subjects[i]),
                                untested ? ", no case checked on it" : ""));
  }
  std::vector<std::string> shown;
  for (const auto& target : targets) {
    if (shown.size() < kMostShown) shown.push_back(target.second);
  }
  if (targets.size() > kMostShown)
    shown.push_back(fmt::format("and {} more", targets.size() - kMostShown));
  return join(shown);
}

std::string passing_words(const Field& report, std::string_view verdict, Tally tally,
                          const std::string& subject, const std::string& share) {
  if (verdict == "pass_within_tolerance") {
    const auto bits = report.find("tolerance_bits");
    return fmt::format("PASS WITHIN TOLERANCE, NOT BIT-EXACT: {} is within the bounds{}{}", subject,
                       bits ? fmt::format(" for {}-bit floats", bits->size()) : "", share);
  }
  if (tally.recorded == tally.ran)
    return fmt::format("RECORDED: {} had no baseline, so its cost was held to nothing{}", subject,
                       share);
  return fmt::format(
      "PASS{}: {} passed {} of {} gates{}; {} tested the target, {} the pack and {} plangate "
      "itself{}",
      tally.waived == 0 ? "" : fmt::format(" WITH {} WAIVED", tally.waived), subject, tally.passed,
      tally.ran, share, tally.passed_by["target"], tally.passed_by["pack"],
      tally.passed_by["plangate"], tally.recorded == 0 ? "" : "; cost was only recorded");
}

std::string audit_verdict(const Field& report, std::span<const Standing> all) {
  const std::vector<Field> subjects = report.at("subjects").items();
  const std::string_view verdict = verdict_of(report, all);
  std::set<std::string> targets;
  std::set<std::size_t> kernels;
  std::size_t unsupported = 0;
  for (const Standing& each : all) {
    targets.insert(each.target);
    kernels.insert(each.subject);
    unsupported += each.result ? each.result->at("figures").size_or("unsupported", 0) : 0;
  }
  std::string line =
      verdict == "pass"
          ? fmt::format(
                "PASS: {} passed the audit of {}, in {} cases{}", join(targets, " and "),
                kernels.size() == 1 ? all.front().model : fmt::format("{} kernels", kernels.size()),
                Tally(all).cases, budget_words(subjects.front()))
          : fmt::format("{}: the audit did not pass {}",
                        verdict == "fail" ? "FAIL" : "INCONCLUSIVE", failure_words(all, true));
  std::vector<std::string> left_out;
  if (subjects.size() != kernels.size())
    left_out.push_back(fmt::format("{} kernels", subjects.size() - kernels.size()));
  if (unsupported != 0) left_out.push_back(fmt::format("{} cases", unsupported));
  return left_out.empty() ? line
                          : fmt::format("{}; not supported: {}", line, join(left_out, " and "));
}

}  // namespace

std::string verdict_line(const Field& report, const std::string& day) {
  const std::vector<Standing> all = standings(report, day);
  if (has_audit(report) && !report.find("policy")) return one_line(audit_verdict(report, all));
  const std::vector<Field> subjects = report.at("subjects").items();
  const std::string_view verdict = verdict_of(report, all);
  const Tally tally(all);
  std::string subject = "the policy";
  std::string share;
  std::string ending;
  if (const auto opened = subjects.front().find("opened"); opened && !report.find("policy")) {
    subject = fmt::format("{} on {} ({}{})", all.front().model, opened->at("name").string(),
                          basis_words(subjects.front()), signing_words(*opened));
    share = budget_words(subjects.front());
    if (verdict.starts_with("pass") && tally.target_cases == std::size_t{0})
      ending = "; no case was checked on the target";
  } else {
    ending = "; on " + policy_targets(subjects, all);
  }
  if (const auto shard = report.find("shard"))
    share += fmt::format(", in shard {}/{}", shard->at("index").size(), shard->at("count").size());
  return one_line(
      (verdict.starts_with("pass")
           ? passing_words(report, verdict, tally, subject, share)
           : fmt::format("{}: {} did not pass {}{}", verdict == "fail" ? "FAIL" : "INCONCLUSIVE",
                         subject, failure_words(all, false), share)) +
      ending);
}

}  // namespace plangate::gates
