// SPDX-License-Identifier: Apache-2.0
#include <functional>
#include <memory>
#include <utility>

#include "bench/cli/commands.h"
#include "engine/cli/commands.h"
#include "gates/cli/commands.h"
#include "gates/launch/auditor.h"
#include "gates/report/bench_page.h"
#include "gates/runner/services.h"

namespace plangate {
namespace {

bench::AuditedTarget with_auditor(std::unique_ptr<Target> target,
                                  std::function<bool(const pg_op&)> choose, ThreadPool& pool) {
  auto auditor = std::make_unique<gates::Auditor>(std::move(target), std::move(choose),
                                                  gates::Checking{.sample_above = 0}, pool);
  const auto first_problem = [&finding = auditor->finding()] {
    return finding ? describe(finding->launch.op) + ": " + finding->mismatch.sentence() : "";
  };
  return {std::move(auditor), first_problem};
}

}  // namespace
}  // namespace plangate

int main(int argc, char** argv) {
  using namespace plangate;
  const Services& services = all_services();
  return run_program(argc, argv, [&](const Command& program) {
    add_pack_command(program, services);
    add_export_command(program, services);
    add_plan_command(program, services);
    add_inspect_command(program, services);
    add_tokenize_command(program, services);
    add_run_command(program, services);
    add_chat_command(program, services);
    add_serve_command(program, services);
    add_perplexity_command(program, services);
    add_infer_command(program, services);
    add_gate_command(program, services);
    add_audit_command(program, services);
    add_release_commands(program, services);
    add_diff_command(program);
    add_bench_command(program, services, with_auditor, gates::bench_page);
    add_draft_command(program, services);
    add_estimate_command(program, services);
    add_experiment_commands(program, services);
    add_replay_command(program);
    add_mutants_command(program);
    add_new_target_command(program);
    add_targets_command(program);
    add_signing_commands(program);
    add_lease_command(program);
    add_cache_commands(program);
    program.add_completion_command();
    add_reference_command(program);
  });
}
