// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>
#include <malloc.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/output.h"
#include "engine/graph/export/vendors.h"
#include "gates/checks/table.h"
#include "gates/cli/commands.h"
#include "gates/release/facts.h"
#include "gates/release/matrix.h"
#include "gates/release/report_diff.h"

namespace plangate {
namespace {

struct RunOptions : GateOptions {
  Path policy;
  Path since;
  gates::Shard shard;
  bool list = false;
};

gates::Shard parse_shard(const std::string& given) {
  const std::vector<std::string> parts = split_list(given, '/');
  if (parts.size() != 2)
    refuse(Reason::kUsage, fmt::format("--shard cannot be \"{}\"", given), "give I/N, such as 1/4");
  const std::size_t count = parse_size("--shard's N", parts[1], 1, 1'000'000);
  return {parse_size("--shard's I", parts[0], 1, count), count};
}

gates::MathBounds parse_bounds(const std::string& given) {
  std::vector<double> values;
  for (const std::string& word : split_list(given))
    values.push_back(parse_real("--math-bounds", word, 0, 1e6));
  if (values.size() != 4)
    refuse(Reason::kUsage, "--math-bounds takes four numbers", "for example, 0.005,0.05,0.9,1.01");
  return {values[0], values[1], values[2], values[3]};
}

gates::ReleasePolicy policy_of(const RunOptions& options, const Command& command) {
  if (options.policy.empty() == options.model.empty())
    refuse(Reason::kUsage, "gate takes either a MODEL or a --policy", "see `plangate gate --help`");
  if (options.policy.empty()) {
    GateOptions own = options;
    // What may be signed off is computed afresh.
    if (!options.report)
      own.settings.memory = {options.pack_cache() / kGateMemoryFolder,
                             options.model + '\n' + options.target};
    return {.pairings = {{options.model, options.target, own}}};
  }
  constexpr auto kOfTheMachine =
      names("--policy", "--report", "--shard", "--list", "--json", "--threads", "--cache-dir",
            "--lease-timeout", "--coverage", "--fail-fast", "--since");
  for (const std::string& given : command.given()) {
    if (std::ranges::count(kOfTheMachine, given) == 0)
      refuse(Reason::kUsage,
             fmt::format("the policy decides what is gated, so {} cannot be given with it", given),
             "set it in the policy");
  }
  return gates::read_policy(options.policy, options);
}

int list(const gates::Matrix& matrix, bool json) {
  Json::Array jobs = matrix.list();
  if (json) print(Json::object({{"jobs", jobs}}).dump());
  for (Json& job : json ? std::span<Json>() : jobs) {
    std::vector<std::string> words;
    for (const auto& [key, value] : job.members())
      words.push_back(one_line(*value.get<std::string>()));
    print(join(words, "\t") + "\n");
  }
  return kDone;
}

// Requires the model to be open, so that its files are known as inputs.
void check_baseline_output(const Path& file) {
  if (file.empty()) return;
  check_output(file, "plangate.cost_baseline");
  // A pipe would wait here for its reader.
  if (!is_present(file) || is_folder(file)) const OutputFile can_be_written(file);
}

using MakePolicy = std::function<gates::ReleasePolicy()>;

// With a folder, any earlier report is set aside before the run can be refused.
gates::ReleasePolicy begin_run(const MakePolicy& make, const Path& policy_file,
                               const std::optional<gates::ReportFolder>& folder) {
  gates::ReleasePolicy policy;
  try {
    policy = make();
  } catch (const Refusal&) {
    if (folder) folder->set_aside(policy_file);
    throw;
  }
  if (!folder) return policy;
  folder->check_run(policy);
  folder->set_aside(policy_file);
  return policy;
}

int run_matrix(gates::Matrix& matrix, const gates::Shard& shard,
               std::optional<gates::ReportFolder>& folder, bool as_json, const Json& since = {}) {
  const auto say = [&](const std::string& text) {
    as_json ? static_cast<void>(std::fputs(text.c_str(), stderr)) : print(text);
  };
  const Json json = matrix.run(shard, folder ? &*folder : nullptr, say, since);
  const JsonOrigin origin = gates::report_origin("the report");
  const Field report(json, origin);
  print(as_json ? json.dump() : "\n" + gates::to_terminal(report));
  return report.at("verdict").string().starts_with("pass") ? kDone : kNotPassed;
}

Json earlier_report(const RunOptions& options) {
  if (options.since.empty()) return {};
  if (!options.report)
    refuse(Reason::kUsage, "--since shows changes in a report, and there is none",
           "add --report DIR");
  if (options.shard.count > 1)
    refuse(Reason::kUsage, "a shard has too few results to compare with --since",
           "give it to `plangate merge` instead");
  return gates::since_record(options.since);
}

int gate(const RunOptions& options, const Command& command, const Services& services) {
#if defined(__GLIBC__)
  // Cases allocate megabytes again and again, and fresh pages would cost a tenth of the time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  mallopt(M_TOP_PAD, 32 << 20);
#endif
  // It may be the very report that this run is about to set aside.
  const Json since = earlier_report(options);
  std::optional<gates::ReportFolder> folder;
  if (options.report && !options.list) folder.emplace(*options.report);
  const gates::ReleasePolicy policy =
      begin_run([&] { return policy_of(options, command); }, options.policy, folder);
  gates::Matrix matrix(policy, services);
  if (options.list) return list(matrix, options.json);
  check_baseline_output(options.settings.save_baseline);
  if (const std::size_t jobs = matrix.list().size(); options.shard.count > jobs)
    refuse(Reason::kUsage,
           fmt::format("there are {} jobs, so {} shards would not all have one", jobs,
                       options.shard.count),
           "use fewer shards");
  return run_matrix(matrix, options.shard, folder, options.json, since);
}

}  // namespace

int run_and_report(const GateOptions& machine, const MakePolicy& make, const Services& services) {
  std::optional<gates::ReportFolder> folder;
  if (machine.report) folder.emplace(*machine.report);
  gates::Matrix matrix(begin_run(make, {}, folder), services);
  return run_matrix(matrix, {}, folder, machine.json);
}

void add_gate_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("gate", "Prove that a target gives the oracle's bits",
                         "gate fixture:tiny --target ./libmine.so --only kernels");
  const auto options = std::make_shared<RunOptions>();
  declare_model_options(command, *options, services);
  declare_graph_options(command, *options);
  command.make_optional("MODEL");
  command.text("--policy", "FILE", "In place of MODEL: run a release policy's models and targets",
               options->policy);
  command.flag("--list", "Print the independent jobs, and run none", options->list);
  command.option("--shard", "I/N", "Run every Nth job, from the Ith; `merge` joins the reports",
                 [options](const std::string& given) { options->shard = parse_shard(given); });
  declare_drafting_options(command, *options);
  const auto known = collect(gates::all_gates(), &gates::Gate::name);
  command.option("--only", "GATE,GATE", "Run only some of " + join(known),
                 [options](const std::string& given) {
                   options->only = split_list(given);
                   if (options->only.empty())
                     refuse(Reason::kUsage, "--only names no gate",
                            "name at least one, or leave the option out");
                 });
  command.text("--report", "DIR",
               "Write the report there, as JSON, JUnit, Markdown and HTML, with any failing cases",
               options->report);
  command.text("--since", "DIR", "Show in the report what has changed since this earlier one",
               options->since);
  command.text("--source", "MODEL", "What a pack was made from, for the codec and math gates",
               options->source);
  command.option("--runtime", "NAME",
                 "Run the deploy gate on one of " + join(enum_names(graph::Runtime{})),
                 [options](const std::string& given) {
                   if (std::ranges::count(enum_names(graph::Runtime{}), given) == 0)
                     refuse(Reason::kUsage, "there is no runtime " + given,
                            "use one of " + join(enum_names(graph::Runtime{})));
                   options->settings.runtime = given;
                 });
  command.text("--export", "FILE",
               "An ONNX export of the pack, for deploy to run in place of a fresh one",
               options->settings.exported);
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
  command.real("--shrink-seconds", "How long to look for a smaller failing case (default 8)",
               options->settings.shrink_seconds, 0, 1e6);
  command.flag("--coverage", "List what ran of each family of cases", options->coverage);
  command.flag("--tolerance",
               "Accept float32 rounding, within bounds derived from the operands; never bit-exact",
               options->tolerance);
  command.size("--tolerance-bits",
               "The same for floats with fewer significant bits: 11 for f16, 8 for bf16",
               options->tolerance_bits, 4, 24);
  command.on_run([options, command, &services] { return gate(*options, command, services); });
}

}  // namespace plangate
