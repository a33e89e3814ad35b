// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "engine/base/escape.h"
#include "engine/target/fit.h"
#include "gates/cli/commands.h"
#include "gates/launch/expect.h"
#include "gates/launch/shrink.h"
#include "gates/report/report.h"
#include "gates/runner/segments.h"
#include "targets/registry/registry.h"

namespace plangate {
namespace {

struct ReplayOptions {
  Path file;
  std::string target = "cpu";
  std::string backend;
  std::size_t threads = usable_cores();
  TargetOptions target_options;
  bool in_process = false;
  bool json = false;
};

int print_replay(const std::optional<gates::Failure>& failure, std::size_t repeat,
                 const std::string& passed, const ReplayOptions& options) {
  const std::string summary = failure ? "FAIL: the fault is still there" : passed;
  print(options.json
            ? Json::object({{"verdict", failure ? "fail" : "pass"},
                            {"summary", summary},
                            {"repeat", repeat},
                            {"failure", failure ? gates::to_json(*failure) : Json()}})
                  .dump()
            : fmt::format("{}{}\n", failure ? gates::format_failure(*failure, "") : "", summary));
  return failure ? kNotPassed : kDone;
}

int replay_audit(const gates::audit::SavedCase& saved, const ReplayOptions& options) {
  if (options.target == "cpu")
    refuse(Reason::kUsage, options.file.string() + " is an audit's case, for somebody's own kernel",
           "give --target ggml:FOLDER or exec:COMMAND, or in Python use plangate.load_case");
  const std::optional<gates::Failure> failure =
      gates::audit::replay_case(saved, {.kernels = options.target,
                                        .backend = options.backend,
                                        .timeout = options.target_options.timeout});
  return print_replay(failure, saved.repeat, "PASS: the kernel now answers this case", options);
}

int replay_segment(const gates::SegmentCase& saved, const ReplayOptions& options) {
  ThreadPool pool(options.threads);
  const TargetOpener open =
      target_named(options.target, options.target_options,
                   options.in_process ? Hosting::kInProcess : Hosting::kIsolated);
  for (const std::unique_ptr<Target> target = open({pool});
       const pg_instruction& each : saved.instructions) {
    if (!runs_in_program(*target, each))
      refuse(
          Reason::kKernelMissing,
          fmt::format("target {} does not support {} in a program", target->name(), describe(each)),
          "replay the case on the target that failed it");
  }
  const std::optional<gates::ProgramFault> fault =
      gates::ProgramJudge(open, pool, {}, saved.instructions.size() == 1).first_fault(saved);
  gates::Result result;
  if (!fault)
    return print_replay(std::nullopt, 1,
                        fmt::format("PASS: {} gives the expected bits", one_line(options.target)),
                        options);
  fault->mismatch ? result.fail(fault->place(), *fault->mismatch)
                  : result.fail(fault->place(), fault->refusal.value());
  fault->locate(result.failures.front());
  return print_replay(result.failures.front(), 1, "", options);
}

int replay(const ReplayOptions& options) {
  if (const auto saved = gates::audit::load_audit_case(options.file))
    return replay_audit(*saved, options);
  if (!options.backend.empty())
    refuse(Reason::kUsage, "--backend is for an audit's case", "leave it out");
  if (const auto saved = gates::load_segment_case(options.file))
    return replay_segment(*saved, options);
  gates::Case loaded = gates::load_case(options.file);
  ThreadPool pool(options.threads);
  // Bounds are not stored, since they follow from the operands.
  for (gates::Launch& launch : loaded.launches) {
    if (loaded.tolerance_bits)
      gates::fill_expected(launch, {.tolerance_bits = loaded.tolerance_bits}, pool);
  }
  const auto fault =
      gates::run_case(loaded,
                      target_named(options.target, options.target_options,
                                   options.in_process ? Hosting::kInProcess : Hosting::kIsolated),
                      pool);
  gates::Result result;
  if (fault) {
    const std::optional<Refusal>& refusal = fault->refusal;
    if (refusal &&
        (refusal->reason() == Reason::kKernelMissing || refusal->reason() == Reason::kTargetLimit))
      throw Refusal(*refusal);
    const std::string place =
        fmt::format("launch {} of {}: {}", fault->launch + 1, loaded.launches.size(),
                    describe(loaded.launches[fault->launch].op));
    refusal ? result.fail(place, *refusal) : result.fail(place, *fault->mismatch);
  }
  if (options.json) {
    print(Json::object({{"verdict", fault                   ? "fail"
                                    : loaded.tolerance_bits ? "pass_within_tolerance"
                                                            : "pass"},
                        {"launches", loaded.launches.size()},
                        {"repeat", loaded.repeat},
                        {"failure", fault ? gates::to_json(result.failures.front()) : Json()}})
              .dump());
  } else if (fault) {
    print(gates::format_failure(result.failures.front(), "") + "FAIL: the fault is still there\n");
  } else {
    print(loaded.tolerance_bits
              ? "PASS WITHIN TOLERANCE, NOT BIT-EXACT\n"
              : fmt::format("PASS: {} gives the expected bits\n", one_line(options.target)));
  }
  return fault ? kNotPassed : kDone;
}

}  // namespace

void add_replay_command(const Command& program) {
  const Command command =
      program.subcommand("replay",
                         "Run a case that a gate or an audit saved: exit 1 while the fault is "
                         "there, 0 once it is fixed",
                         "replay gemv-1f2e3d4c.safetensors --target ./libmine.so");
  const auto options = std::make_shared<ReplayOptions>();
  command.text("CASE", "", "The case's file", options->file);
  command.text("--target,--npu-target", "TARGET", target_names(), options->target);
  command.text("--backend", "NAME",
               "For an audit's case: ggml's back end (default: the one that failed)",
               options->backend);
  command.size("-t,--threads", "Threads (default: every usable core)", options->threads, 1,
               ThreadPool::kMaxThreads);
  declare_target_options(command, options->target_options);
  command.flag("--in-process", "Load a plug-in into this process, for a debugger",
               options->in_process);
  command.flag("--json", "Print one JSON document", options->json);
  command.on_run([options] { return replay(*options); });
}

}  // namespace plangate
