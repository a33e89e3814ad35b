// SPDX-License-Identifier: Apache-2.0
#include "gates/release/summaries.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "engine/base/escape.h"
#include "engine/base/terminal.h"
#include "gates/release/policy.h"
#include "gates/release/report_diff.h"
#include "gates/release/report_folder.h"
#include "gates/report/html.h"

namespace plangate::gates {
namespace {

std::string shown_status(const Standing& standing) {
  return standing.waiver                         ? "waived"
         : standing.status == "within_tolerance" ? "within tolerance"
                                                 : standing.status;
}

std::string remark_of(const Standing& each) {
  if (!each.waiver) return each.remark;
  return fmt::format("{}: {}. Waived until {}: {}", each.status, each.remark,
                     each.waiver->at("expires").string(), each.waiver->at("reason").string());
}

std::string markdown_section(const char* title, const std::string& body) {
  return body.empty() ? "" : fmt::format("\n## {}\n\n{}", title, body);
}

// The summary is also read raw, where one long cell spoils a whole table. So only names and
// outcomes are in a table, and the rest is in lists.
std::string markdown_matrix(const Field& report) {
  Rows rows = matrix_rows(report);
  std::string list;
  for (std::vector<std::string>& row : rows) {
    if (&row != &rows.front())
      list += "- " +
              markdown_text(fmt::format("{} on {}: {} cases, at {} of a full run, on {} ({})",
                                        row[0], row[1], row[5], row[4], row[2], row[3])) +
              "\n";
    row.erase(row.begin() + 2, row.begin() + kSubjectColumns);
    std::ranges::transform(row, row.begin(), markdown_text);
  }
  return format_table(rows, true) + "\n" + list;
}

std::string markdown_exceptions(const Field& report) {
  const Rows rows = exception_rows(report);
  std::string list;
  for (const std::vector<std::string>& row : std::span(rows).subspan(1))
    list +=
        fmt::format("- **{}**: {}\n  - {}\n", row[3],
                    markdown_text(Standing{row[0], row[1], row[2]}.job()), markdown_text(row[4]));
  return list;
}

std::string markdown_hashes(const Field& report) {
  const Rows rows = hash_rows(report);
  std::string list;
  for (const std::vector<std::string>& row : std::span(rows).subspan(1))
    list += "- " + markdown_text(fmt::format("sha256:{} is {}", row[1], row[0])) + "\n";
  return list;
}

std::string markdown_sheets(const char* title, std::span<const FactSheet> sheets) {
  std::string text;
  for (const FactSheet& sheet : sheets) {
    text += fmt::format("\n### {}\n\n", markdown_text(sheet.title));
    for (const Fact& fact : sheet.facts)
      text += fmt::format("- {}: {}\n", fact.label, markdown_text(fact.text));
  }
  return sheets.empty() ? "" : fmt::format("\n## {}\n{}", title, text);
}

std::string facts_text(const FactSheet& sheet) {
  std::string text;
  for (const Fact& fact : sheet.facts)
    text += fmt::format("{}: {}\n", fact.label, one_line(fact.text));
  return text;
}

html::Markup junit_properties(const Field& report, std::span<const FactSheet> sheets) {
  html::Markup all =
      "\n" + html::tag("property", {}, {{"name", "verdict"}, {"value", verdict_line(report)}});
  for (const FactSheet& sheet : sheets) {
    const std::string prefix = &sheet == &sheets.front() ? "" : sheet.title + ": ";
    for (const Fact& fact : sheet.facts)
      all +=
          "\n" + html::tag("property", {}, {{"name", prefix + fact.label}, {"value", fact.text}});
  }
  return html::tag("properties", all + "\n");
}

// A skipped gate fails the run, so here it is a failure unless it is waived.
std::string junit_kind(const Standing& each) {
  if (each.status == "pass" || (each.status == "within_tolerance" && !each.waiver)) return "";
  return each.is_clear() ? "skipped" : "failure";
}

std::string failures_text(const Field& result) {
  std::string text;
  for (const Field& failure : result.at("failures").items())
    text += fmt::format("{}: {}\n", failure.at("place").string(), failure.at("message").string());
  return text;
}

}  // namespace

Rows matrix_rows(const Field& report) {
  const std::vector<Standing> all = standings(report);
  std::vector<std::string> heading{"model", "target", "really", "basis", "budget", "cases"};
  for (const std::string_view gate : gates_and_audit_parts()) {
    if (std::ranges::count(all, gate, &Standing::gate) != 0) heading.emplace_back(gate);
  }
  Rows rows{heading};
  for (std::size_t index = 0; const Field& subject : report.at("subjects").items()) {
    const std::span<const Standing> own = of_subject(all, index++);
    const Tally tally(own);
    std::vector<std::string> row{subject.at("model").string(),
                                 subject.at("target").string(),
                                 real_target(subject),
                                 basis_words(subject),
                                 fmt::format("{:g}%", 100 * subject.at("budget").number()),
                                 fmt::format("{} of {}", tally.cases, tally.planned_cases)};
    row.resize(heading.size(), "-");
    for (const Standing& each : own) {
      const auto column = std::find(heading.begin() + kSubjectColumns, heading.end(), each.gate);
      if (column != heading.end()) row[column - heading.begin()] = shown_status(each);
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

Rows exception_rows(const Field& report) {
  Rows rows{{"model", "target", "gate", "status", "why"}};
  for (const Standing& each : standings(report)) {
    if (each.status != "pass")
      rows.push_back({each.model, each.target, each.gate, shown_status(each), remark_of(each)});
  }
  for (const Field& subject : report.at("subjects").items()) {
    const auto gates = collect(subject.at("not_covered").items(), &Field::string);
    if (const std::optional<std::string> why = why_unsupported(subject)) {
      rows.push_back({subject.at("model").string(), subject.at("target").string(), "all",
                      "not supported", *why});
    } else if (!gates.empty()) {
      rows.push_back(
          {subject.at("model").string(), subject.at("target").string(), join(gates), "not run",
           report.find("policy") ? "the policy does not require it" : "it was not asked for"});
    }
  }
  return rows;
}

Rows hash_rows(const Field& report) {
  Rows rows{{"of", "SHA-256"}, {"the program", report.at("program").string()}};
  std::set<std::vector<std::string>> seen;
  const auto add = [&](const std::vector<std::string>& row) {
    if (seen.insert(row).second) rows.push_back(row);
  };
  if (const auto policy = report.find("policy")) add({"the policy", policy->at("sha256").string()});
  for (const Field& subject : report.at("subjects").items()) {
    for (const char* key : {"container", "plan"}) {
      if (!subject.find("audit"))
        add({fmt::format("the {} of {}", key, subject.at("model").string()),
             subject.at("hashes").at(key).string()});
    }
    const auto opened = subject.find("opened");
    if (opened && opened->find("kernel_set"))
      add({"the kernel set of " + subject.at("target").string(),
           opened->at("kernel_set").string()});
  }
  return rows;
}

std::string to_markdown(const Field& report) {
  const std::vector<Standing> all = standings(report);
  const std::optional<Diff> changes = changes_since(report);
  return fmt::format("# Gate report\n\n**{}**\n", markdown_text(verdict_line(report))) +
         markdown_section("Gates", markdown_matrix(report)) +
         markdown_section("What changed", changes ? to_markdown(*changes) : "") +
         markdown_section("What did not pass, or did not run", markdown_exceptions(report)) +
         markdown_sheets("What was tested", tested_sheets(report, all)) +
         markdown_sheets("Waivers", waiver_sheets(all)) +
         markdown_section("What was gated", markdown_hashes(report));
}

// Many readers drop a suite's properties, so each test's output names its real target too.
std::string to_junit(const Field& report) {
  using html::tag;
  const std::vector<Standing> all = standings(report);
  const std::vector<Field> subjects = report.at("subjects").items();
  html::Markup cases = "\n" + junit_properties(report, tested_sheets(report, all));
  std::map<std::string, std::size_t> counts;
  for (const Standing& each : all) {
    if (!each.result) continue;
    const std::string kind = junit_kind(each);
    ++counts[kind];
    ++counts["tests"];
    html::Markup inner;
    if (!kind.empty())
      inner = tag(kind, each.waiver ? facts_text(waiver_sheet(each)) : failures_text(*each.result),
                  {{"message", each.waiver ? remark_of(each) : each.status + ": " + each.remark}});
    const Field& subject = subjects[each.subject];
    inner += tag("system-out",
                 each.remark + "\n" +
                     facts_text({"",
                                 {{"tests", each.tests()},
                                  {"target", real_target(subject)},
                                  {"basis", basis_words(subject)},
                                  {"budget", subject.at("budget").json().dump_compact()}}}));
    cases += "\n" + tag("testcase", inner,
                        {{"classname", each.model + " on " + each.target},
                         {"name", each.gate},
                         {"time", fmt::format("{:.3f}", each.result->at("seconds").number())}});
  }
  const html::Markup suite = tag("testsuite", cases + "\n",
                                 {{"name", "plangate"},
                                  {"tests", std::to_string(counts["tests"])},
                                  {"failures", std::to_string(counts["failure"])},
                                  {"errors", "0"},
                                  {"skipped", std::to_string(counts["skipped"])}});
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n" + tag("testsuites", suite).source() + "\n";
}

}  // namespace plangate::gates
