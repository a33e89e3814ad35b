// SPDX-License-Identifier: Apache-2.0
#include "gates/release/summaries.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <map>
#include <string_view>

#include "engine/cli/command.h"
#include "engine/core/html.h"
#include "engine/core/utf8.h"
#include "gates/release/report_folder.h"
#include "gates/runner.h"

namespace plangate::gates {
namespace {

std::string remark_of(const Standing& each) {
  if (!each.waiver) return each.remark;
  return fmt::format("{}: {}. Waived until {}: {}", each.status, each.remark,
                     each.waiver->at("expires").string(), each.waiver->at("reason").string());
}

// Whatever could start markup, a link or a new block is escaped.
std::string as_markdown(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    if (std::string_view("\\`*_[]<>&|~!#$:@").find(c) != std::string_view::npos ||
        (c == '.' && escaped.ends_with("www")))
      escaped += '\\';
    escaped += c == '\n' || c == '\t' ? ' ' : c;
  }
  return escaped;
}

std::string markdown_table(const char* title, Rows rows) {
  for (std::vector<std::string>& row : rows) std::ranges::transform(row, row.begin(), as_markdown);
  return rows.size() == 1 ? "" : fmt::format("\n## {}\n\n{}", title, format_table(rows, true));
}

std::string failures_text(const Field& result) {
  std::string text;
  for (const Field& failure : result.at("failures").items())
    text += fmt::format("{}: {}\n", failure.at("place").string(), failure.at("message").string());
  return text;
}

}  // namespace

std::string shown_status(const Standing& standing) {
  return standing.waiver                         ? "waived"
         : standing.status == "within_tolerance" ? "within tolerance"
                                                 : standing.status;
}

Rows matrix_rows(const Field& report) {
  const std::vector<Standing> all = standings(report);
  Rows rows{{"model", "target"}};
  for (const Gate& gate : all_gates()) {
    if (std::ranges::count(all, gate.name, &Standing::gate) != 0)
      rows.front().emplace_back(gate.name);
  }
  const std::vector<std::string> heading = rows.front();
  for (const Standing& each : all) {
    if (rows.size() == 1 || rows.back()[0] != each.model || rows.back()[1] != each.target)
      rows.push_back({each.model, each.target});
    rows.back().resize(heading.size(), "-");
    const auto column = std::find(heading.begin() + 2, heading.end(), each.gate);
    if (column != heading.end()) rows.back()[column - heading.begin()] = shown_status(each);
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
    std::vector<std::string> gates;
    for (const Field& gate : subject.at("not_covered").items()) gates.push_back(gate.string());
    if (!gates.empty())
      rows.push_back(
          {subject.at("model").string(), subject.at("target").string(), join(gates), "not run",
           report.find("policy") ? "the policy does not require it" : "it was not asked for"});
  }
  return rows;
}

Rows hash_rows(const Field& report) {
  Rows rows{{"of", "SHA-256"}, {"the program", report.at("program").string()}};
  const auto add = [&](const std::vector<std::string>& row) {
    if (std::ranges::count(rows, row) == 0) rows.push_back(row);
  };
  if (const auto policy = report.find("policy")) add({"the policy", policy->at("sha256").string()});
  for (const Field& subject : report.at("subjects").items()) {
    for (const char* key : {"container", "plan"})
      add({fmt::format("{}: {}", subject.at("model").string(), key),
           subject.at("hashes").at(key).string()});
    const auto opened = subject.find("opened");
    if (opened && opened->find("kernel_set"))
      add({subject.at("target").string() + ": kernel set", opened->at("kernel_set").string()});
  }
  return rows;
}

std::string to_markdown(const Field& report) {
  return fmt::format("# Gate report\n\n**{}**\n{}{}{}",
                     as_markdown(verdict_line(report).substr(0, verdict_line(report).size() - 1)),
                     markdown_table("Gates", matrix_rows(report)),
                     markdown_table("What did not pass, or did not run", exception_rows(report)),
                     markdown_table("What was gated", hash_rows(report)));
}

// A skipped gate fails the run, so here it is a failure unless it is waived.
std::string to_junit(const Field& report) {
  using html::tag;
  html::Markup cases;
  std::map<std::string, std::size_t> counts;
  for (const Standing& each : standings(report)) {
    if (!each.result) continue;
    const std::string kind = each.waiver                                            ? "skipped"
                             : each.is_clear() || each.status == "within_tolerance" ? "system-out"
                                                                                    : "failure";
    ++counts[kind];
    ++counts["tests"];
    const html::Markup inner =
        kind == "system-out"
            ? tag(kind, each.remark)
            : tag(kind, failures_text(*each.result),
                  {{"message", each.waiver ? remark_of(each) : each.status + ": " + each.remark}});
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
