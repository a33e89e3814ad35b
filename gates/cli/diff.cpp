// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <memory>
#include <string>

#include "gates/cli/commands.h"
#include "gates/release/report_diff.h"
#include "gates/release/standing.h"
#include "gates/report/bench_diff.h"

namespace plangate {
namespace {

enum class DiffStyle { kText, kMarkdown, kJson, kHtml };
constexpr auto enum_names(DiffStyle /*unused*/) { return names("text", "md", "json", "html"); }

struct DiffOptions {
  Path before;
  Path after;
  double percent = 100 * gates::kDiffThreshold;
  DiffStyle style = DiffStyle::kText;
  bool json = false;
};

struct Compared {
  explicit Compared(const Path& place)
      : origin{gates::document_at(place), Reason::kReportInvalid,
               "give a --report folder, or the output of `gate --json` or `bench --json`"},
        json(read_json(origin.file)) {
    const Field format = root().at("format");
    is_bench = format.string() == bench::kResultFormat;
    if (!is_bench && format.string() != gates::kReportFormat)
      format.reject(fmt::format("{} or {}", gates::kReportFormat, bench::kResultFormat));
  }
  [[nodiscard]] Field root() const { return {json, origin}; }
  [[nodiscard]] std::string words() const {
    return origin.file + (is_bench ? " is a result of bench" : " is a gate report");
  }

  JsonOrigin origin;
  Json json;
  bool is_bench = false;
};

int show_diff(const DiffOptions& options) {
  const Compared before(options.before);
  const Compared after(options.after);
  if (before.is_bench != after.is_bench)
    refuse(Reason::kUsage, before.words() + ", and " + after.words(), "give two of one kind");
  gates::Diff diff{before.is_bench ? "bench" : "report", options.before, options.after,
                   options.percent / 100};
  if (before.is_bench) {
    gates::compare_results({before.json, before.origin.file}, {after.json, after.origin.file},
                           diff);
  } else {
    gates::compare_reports(before.root(), after.root(), diff);
  }
  const DiffStyle style = options.json ? DiffStyle::kJson : options.style;
  print(style == DiffStyle::kJson       ? to_json(diff).dump()
        : style == DiffStyle::kMarkdown ? to_markdown(diff)
        : style == DiffStyle::kHtml     ? html::page("What changed", to_markup(diff))
                                        : to_text(diff));
  return diff.is_worse() ? kNotPassed : kDone;
}

}  // namespace

void add_diff_command(const Command& program) {
  const Command command = program.subcommand(
      "diff", "Say what changed between two reports or two bench results; exit 1 if any is worse",
      "diff last-release report -o md");
  const auto options = std::make_shared<DiffOptions>();
  command.text("A", "", "The earlier: a --report folder, or a file of gate --json or bench --json",
               options->before);
  command.text("B", "", "The later, of the same kind", options->after);
  command.option("--threshold", "PERCENT",
                 "How far a speed or a measure of quality may move before it counts (default 5)",
                 [options](const std::string& given) {
                   options->percent = parse_real("--threshold", given, 0, 100);
                 });
  command.choice<DiffStyle>("-o,--output", "The format; md suits a pull request (default text)",
                            options->style);
  command.flag("--json", "Print one JSON document", options->json);
  command.on_run([options] { return show_diff(*options); });
}

}  // namespace plangate
