// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/progress.h"
#include "engine/cli/commands.h"
#include "engine/cli/graph_text.h"
#include "engine/graph/plan_json.h"
#include "engine/program/listing.h"
#include "engine/target/fit.h"

namespace plangate {
namespace {

std::string summary(const Plan& plan) {
  const ModelConfig& model = plan.model;
  std::string text = fmt::format(
      "{}: {} layers ({} attn, {} gdn), hidden {}, vocabulary {}, context {}\n", model.family,
      model.layers.size(), std::ranges::count(model.layers, Mixer::kAttn),
      std::ranges::count(model.layers, Mixer::kGdn), model.hidden, model.vocabulary, model.context);
  if (model.has_window())
    text += fmt::format("window: {} layers see only the last {} positions\n",
                        model.window.layers.size(), model.window.size);
  text += fmt::format("decode: up to {} rows, {} of weights a token; prefill: chunks of {}\n",
                      plan.policy.decode_rows, format_bytes(plan.weight_bytes_per_token()),
                      plan.policy.prefill_rows);
  text += fmt::format("state: {} KV cache, {} a position; {} recurrent; {} layers a block\n\n",
                      name_of(plan.policy.kv), format_bytes(plan.kv_bytes(1)),
                      format_bytes(plan.recurrent_state_bytes()), plan.layer_block);
  std::vector<std::vector<std::string>> table{{"role", "op", "executor"}};
  for (const Step& step : plan.ops)
    table.push_back({std::string(name_of(step.role)), std::string(name_of(step.op)),
                     std::string(name_of(step.executor))});
  return text + format_table(table);
}

struct PlanOptions : ModelOptions {
  bool program = false;
};

// The oracle reads the plan itself, so it has no program, and is refused as a target.
void print_program(const PlanOptions& options, const Services& services, const Pack& pack,
                   ThreadPool& pool) {
  const Plan& plan = pack.plan;
  const auto target = services.target(
      options.target, options.target_options())({pool, &plan, pack.folder / "kernels"});
  check_target_fits(plan, *target);
  const Program program = lower_for(*target, plan);
  const std::vector<Adoption> next = adoptions(program, [&](const std::set<OpKind>& ops) {
    return lower_for(*target, plan, Phase::kGeneration, ops).submissions();
  });
  if (options.json) {
    Json json = to_json(program, plan, next);
    json["target"] = target->name();
    if (plan.components_differ())
      json["prompt"] = to_json(lower_for(*target, plan, Phase::kPrompt), plan);
    return print(json.dump());
  }
  print(format_program(program, plan));
  if (plan.components_differ())
    print("\nPrompts read the twins:\n\n" +
          format_program(lower_for(*target, plan, Phase::kPrompt), plan));
  print(fmt::format("\nOne token takes {} submission{} to {}.\n", program.submissions(),
                    program.submissions() == 1 ? "" : "s", one_line(target->name())));
  print(plan.version == 1 ? "This plan is version 1, which runs single steps. `plan --derive` "
                            "writes one that runs programs.\n"
                          : format_cuts(program, next));
}

}  // namespace

void add_plan_command(const Command& program, const Services& services) {
  const Command command = program.subcommand("plan", "Show a model's plan; with --json, all of it",
                                             "plan fixture:tiny --json > plan.json");
  const auto options = std::make_shared<PlanOptions>();
  declare_model_options(command, *options, services);
  declare_graph_options(command, *options);
  declare_drafting_options(command, *options);
  command.flag("--derive", "Derive the plan afresh, leaving the pack's plan.json unread",
               options->derive);
  command.flag("--program", "List the instructions that the plan is lowered to, for --target",
               options->program);
  command.on_run([options, &services] {
    if (const auto model = options->open_graph()) {
      if (options->program)
        refuse(Reason::kUsage, "a graph has no program", "leave out --program to see its nodes");
      print(options->json ? to_json(*model).dump() : graph_summary(*model));
      return kDone;
    }
    ThreadPool pool(options->threads);
    const Pack pack = open_model(*options, services, pool).pack;
    if (options->program) {
      print_program(*options, services, pack, pool);
    } else {
      print(options->json ? to_json(pack.plan).dump() : summary(pack.plan));
    }
    return kDone;
  });
}

}  // namespace plangate
