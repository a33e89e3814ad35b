// SPDX-License-Identifier: Apache-2.0
#include <string>

#include "engine/cli/commands.h"
#include "fixtures/models.h"
#include "gates/cli/commands.h"
#include "gates/cli/targets.h"
#include "oracle/exact/oracle.h"

int main(int argc, char** argv) {
  using namespace plangate;
  const Services services{
      .fixture = fixtures::model_ref,
      .oracle = oracle::open,
      .target = [](const std::string& spec,
                   double timeout) { return target_named(spec, timeout, Hosting::kInProcess); },
  };
  return run_command_line(argc, argv, [&](const Command& program) {
    add_pack_command(program, services);
    add_plan_command(program, services);
    add_inspect_command(program, services);
    add_tokenize_command(program, services);
    add_run_command(program, services);
    add_perplexity_command(program, services);
    add_gate_command(program, services);
    add_replay_command(program);
    add_reference_command(program);
  });
}
