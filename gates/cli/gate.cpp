// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/output.h"
#include "engine/core/progress.h"
#include "engine/model/routes.h"
#include "engine/target/worker/client.h"
#include "gates/cli/commands.h"
#include "gates/cli/targets.h"
#include "gates/cost/baseline.h"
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
  gates::Options settings;

  bool tolerance = false;
  std::size_t tolerance_bits = 0;
  bool coverage = false;
};

// What the target cannot do is refused here. A target that breaks is left for the gates to fail.
void introduce(const gates::Subject& subject, ThreadPool& pool, gates::Report& report) {
  try {
    const auto target =
        subject.open_target({pool, &subject.pack.plan, subject.pack.folder / "kernels"});
    report.target = target->name();
    report.basis = target->basis();
    report.code = target->code();
    if (const gates::Options& options = report.options; !options.baseline.empty()) {
      const gates::CostBaseline baseline = gates::load_baseline(options.baseline);
      if (!options.counts_only)
        check_comparable(baseline, gates::cost_identity(subject.pack, *target, pool.size()),
                         options.baseline);
    }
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

void check_options_have_their_gates(const GateOptions& options,
                                    std::span<const gates::Gate> selected) {
  const gates::Options& given = options.settings;
  const auto runs = [&](std::string_view name) {
    return std::ranges::count(selected, name, &gates::Gate::name) != 0;
  };
  if (given.math_bounds && !runs("math"))
    refuse(Reason::kUsage, "--math-bounds is for the math gate", "add --only math");
  if (options.text && !runs("math") && !runs("kv"))
    refuse(Reason::kUsage, "--text is for the math and kv gates", "add --only math, or --only kv");
  if (!given.draft_baseline.empty() && !runs("draft"))
    refuse(Reason::kUsage, "--draft-baseline is for the draft gate", "add --only draft");
  if (given.rounds != 0 && std::ranges::count(options.only, "cost") == 0)
    refuse(Reason::kUsage, "--rounds is for the cost gate", "add --only cost");
  if (given.counts_only && given.baseline.empty())
    refuse(Reason::kUsage, "--counts-only needs a baseline", "give --baseline FILE");
}

// A plan asks for the gates of its features, and a baseline for the cost gate.
std::vector<gates::Gate> gates_of(const GateOptions& options, const Policy& policy) {
  std::vector<gates::Gate> selected = gates::select_gates(options.only);
  if (options.only.empty() && policy.drafter.head != DraftSource::kNone)
    selected.push_back(gates::select_gates({"draft"}).front());
  if (options.only.empty() && policy.kv == KvType::kInt8)
    selected.push_back(gates::select_gates({"kv"}).front());
  if ((!options.settings.baseline.empty() || !options.settings.save_baseline.empty()) &&
      std::ranges::count(options.only, "cost") == 0)
    selected.push_back(gates::select_gates({"cost"}).front());
  return selected;
}

int gate(const GateOptions& options, const Services& services) {
  // A wrong name is refused before any download or packing.
  static_cast<void>(gates::select_gates(options.only));
  const TargetOpener open =
      target_named(options.target, options.target_options(), Hosting::kIsolated);
  if (options.report) make_folders(*options.report);
  ThreadPool pool(options.threads);
  const OpenedModel model = open_model(options, services, pool);
  const std::vector<gates::Gate> selected = gates_of(options, model.pack.plan.policy);
  check_options_have_their_gates(options, selected);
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

  gates::Report report{
      .model = options.model, .target = options.target, .options = options.settings};
  report.options.seed = options.seed;
  report.options.cases_dir =
      options.report ? *options.report / "cases" : user_cache_home() / "plangate" / "cases";
  report.options.baselines_dir = options.pack_cache() / "baselines";
  if (options.text) report.options.text = read_file(*options.text);
  if (options.tolerance || options.tolerance_bits != 0)
    report.options.tolerance_bits = options.tolerance_bits != 0 ? options.tolerance_bits : 24;
  introduce(subject, pool, report);
  for (const gates::Gate& each : selected) {
    const bool stopped =
        report.options.stop_at_first_failure && !report.results.empty() && !report.passed();
    report.results.push_back(
        stopped ? gates::Result{std::string(each.name),
                                "an earlier gate failed, and --fail-fast was given"}
                : gates::run_gate(each, {subject, report.options, pool}));
    const std::string text = gates::format_result(
        report.results.back(), gates::target_words(options.target, options.target_options()),
        options.coverage || report.options.budget < 1);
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
  options->declare_drafting(command);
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
  command.text("--text", "FILE",
               "What the math and kv gates read (default: three paragraphs of English)",
               options->text);
  command.option(
      "--math-bounds", "KLD,P99,TOP1,PPL",
      "In place of the scheme's: mean KLD, its 99th percentile, top-1 agreement, and perplexity "
      "over float's",
      [options](const std::string& given) { options->settings.math_bounds = parse_bounds(given); });
  command.text("--baseline", "FILE", "Run the cost gate, and hold its counts and times to this",
               options->settings.baseline);
  command.text("--draft-baseline", "FILE",
               "Hold the draft gate's counts to those in this report.json",
               options->settings.draft_baseline);
  command.text("--save-baseline", "FILE", "Run the cost gate, and save them",
               options->settings.save_baseline);
  command.flag("--counts-only", "Hold only the baseline's counts, as on another machine",
               options->settings.counts_only);
  command.option("--threshold", "PERCENT",
                 "How much slower an op may be than its baseline (default 2)",
                 [options](const std::string& given) {
                   options->settings.threshold = parse_real("--threshold", given, 0, 1000) / 100;
                 });
  command.size("--rounds", "Timed rounds of the cost gate (default: 120, or 30 seconds' worth)",
               options->settings.rounds, 2, 1'000'000);
  command.real("--budget", "Scales the work: 0.05 for a slow target, 10 for a soak (default 1)",
               options->settings.budget, 0.0001, 1000);
  command.flag("--fail-fast", "Stop at the first failure", options->settings.stop_at_first_failure);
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
