// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/output.h"
#include "engine/core/progress.h"
#include "engine/model/routes.h"
#include "engine/target/worker/client.h"
#include "gates/cli/commands.h"
#include "gates/cli/targets.h"
#include "gates/report.h"
#include "gates/runner.h"
#include "targets/cpu/cpu_target.h"

namespace plangate {
namespace {

struct GateOptions : ModelOptions {
  std::vector<std::string> only;
  std::optional<Path> report;
  std::optional<std::string> source;
  std::optional<Path> text;
  std::optional<gates::MathBounds> math_bounds;
  double budget = 1;
  bool tolerance = false;
  std::size_t tolerance_bits = 0;
  bool coverage = false;
  bool fail_fast = false;
};

// What the target cannot do is refused here. A target that breaks is left for the gates to fail.
void introduce(const gates::Subject& subject, ThreadPool& pool, gates::Report& report) {
  try {
    const auto target =
        subject.open_target({pool, &subject.pack.plan, subject.pack.folder / "kernels"});
    report.target = target->name();
    report.basis = target->basis();
    check_target_fits(subject.pack.plan, *target, 1);
  } catch (const Refusal& refusal) {
    if (!is_target_fault(refusal.reason())) throw;
  }
}

gates::MathBounds parse_bounds(const std::string& given) {
  std::vector<double> values;
  for (const std::string& word : split_list(given))
    values.push_back(parse_real("--math-bounds", word, 0, 1e6));
  if (values.size() != 4)
    refuse(Reason::kUsage, "--math-bounds takes four numbers", "for example, 0.005,0.05,0.9,1.01");
  return {values[0], values[1], values[2], values[3]};
}

int gate(const GateOptions& options, const Services& services) {
  const std::vector<gates::Gate> selected = gates::select_gates(options.only);
  const TargetOpener open = target_named(options.target, options.timeout, Hosting::kIsolated);
  if ((options.text || options.math_bounds) && std::ranges::count(options.only, "math") == 0)
    refuse(Reason::kUsage, "--text and --math-bounds are for the math gate", "add --only math");
  if (options.report) make_folders(*options.report);
  ThreadPool pool(options.threads);
  const OpenedModel model = open_model(options, services, pool);
  gates::Subject subject{
      model.pack,
      open,
      {},
      options.source ? source_of(*options.source, options.source_options, services) : model.source};
  for (const Isa isa : cpu::isa_named_by(options.target) ? available_isas() : std::vector<Isa>()) {
    if (isa != cpu::isa_named_by(options.target))
      subject.variants.emplace_back(
          [isa](const TargetSetup& setup) { return cpu::open_target(isa, setup.pool); });
  }

  gates::Report report{options.model, options.target, options.target};
  report.options = {.seed = options.seed,
                    .budget = options.budget,
                    .cases_dir = options.report ? *options.report / "cases"
                                                : user_cache_home() / "plangate" / "cases",
                    .stop_at_first_failure = options.fail_fast,
                    .baselines_dir = options.pack_cache() / "baselines",
                    .text = options.text ? std::optional(read_file(*options.text)) : std::nullopt,
                    .math_bounds = options.math_bounds};
  if (options.tolerance || options.tolerance_bits != 0)
    report.options.tolerance_bits = options.tolerance_bits != 0 ? options.tolerance_bits : 24;
  introduce(subject, pool, report);
  for (const gates::Gate& each : selected) {
    const bool stopped = options.fail_fast && !report.results.empty() && !report.passed();
    report.results.push_back(
        stopped ? gates::Result{std::string(each.name),
                                "an earlier gate failed, and --fail-fast was given"}
                : gates::run_gate(each, {subject, report.options, pool}));
    const std::string text = gates::format_result(report.results.back(), options.target,
                                                  options.coverage || options.budget < 1);
    options.json ? static_cast<void>(std::fputs(text.c_str(), stderr)) : print(text);
  }
  if (options.report) write_file(*options.report / "report.json", report.to_json().dump());
  print(options.json ? report.to_json().dump() : report.verdict_line());
  return report.passed() ? kDone : kNotPassed;
}

}  // namespace

void add_gate_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("gate", "Prove that a target gives the oracle's bits",
                         "gate fixture:tiny --target ./libmine.so --only kernels");
  const auto options = std::make_shared<GateOptions>();
  options->declare(command);
  std::vector<std::string_view> known;
  for (const gates::Gate& each : gates::all_gates()) known.push_back(each.name);
  command.option("--only", "GATE,GATE", "Run only some of " + join(known),
                 [options](const std::string& given) {
                   options->only = split_list(given);
                   if (options->only.empty())
                     refuse(Reason::kUsage, "--only names no gate",
                            "name at least one, or leave the option out");
                 });
  command.text("--report", "DIR", "Write report.json there, and failing cases under cases/",
               options->report);
  command.text("--source", "MODEL", "What a pack was made from, for the codec and math gates",
               options->source);
  command.text("--text", "FILE", "What the math gate reads (default: three paragraphs of English)",
               options->text);
  command.option(
      "--math-bounds", "KLD,P99,TOP1,PPL",
      "In place of the scheme's: mean KLD, its 99th percentile, top-1 agreement, and perplexity "
      "over float's",
      [options](const std::string& given) { options->math_bounds = parse_bounds(given); });
  command.real("--budget", "Scales the work: 0.05 for a slow target, 10 for a soak (default 1)",
               options->budget, 0.0001, 1000);
  command.flag("--fail-fast", "Stop at the first failure", options->fail_fast);
  command.flag("--coverage", "List what ran of each family of cases", options->coverage);
  command.flag("--tolerance",
               "Accept float32 rounding, within bounds derived from the operands; never bit-exact",
               options->tolerance);
  command.size("--tolerance-bits",
               "The same for floats with fewer significant bits: 11 for f16, 8 for bf16",
               options->tolerance_bits, 4, 24);
  command.on_run([options, &services] { return gate(*options, services); });
}

}  // namespace plangate
