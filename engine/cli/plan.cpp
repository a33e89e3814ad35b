// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/progress.h"
#include "engine/cli/commands.h"
#include "engine/cli/graph_text.h"
#include "engine/graph/plan_json.h"

namespace plangate {
namespace {

std::string summary(const Plan& plan) {
  const ModelConfig& model = plan.model;
  std::string text = fmt::format(
      "{}: {} layers ({} attn, {} gdn), hidden {}, vocabulary {}, context {}\n", model.family,
      model.layers.size(), std::ranges::count(model.layers, Mixer::kAttn),
      std::ranges::count(model.layers, Mixer::kGdn), model.hidden, model.vocabulary, model.context);
  text += fmt::format("decode: up to {} rows, {} of weights a token; prefill: chunks of {}\n",
                      plan.policy.decode_rows, format_bytes(plan.weight_bytes_per_token()),
                      plan.policy.prefill_rows);
  text += fmt::format("state: {} KV cache, {} a position; {} recurrent; {} layers a block\n\n",
                      name_of(plan.policy.kv), format_bytes(plan.kv_bytes_per_position()),
                      format_bytes(plan.recurrent_state_bytes()), plan.layer_block);
  std::vector<std::vector<std::string>> table{{"role", "op", "executor"}};
  for (const Step& step : plan.ops)
    table.push_back({std::string(name_of(step.role)), std::string(name_of(step.op)),
                     std::string(name_of(step.executor))});
  return text + format_table(table);
}

}  // namespace

void add_plan_command(const Command& program, const Services& services) {
  const Command command = program.subcommand("plan", "Show a model's plan; with --json, all of it",
                                             "plan fixture:tiny --json > plan.json");
  const auto options = std::make_shared<ModelOptions>();
  declare_model_options(command, *options, services);
  declare_drafting_options(command, *options);
  command.flag("--derive", "Derive the plan afresh, leaving the pack's plan.json unread",
               options->derive);
  command.on_run([options, &services] {
    if (const auto model = options->open_graph()) {
      print(options->json ? to_json(*model).dump() : graph_summary(*model));
      return kDone;
    }
    ThreadPool pool(options->threads);
    const Plan plan = open_model(*options, services, pool).pack.plan;
    print(options->json ? to_json(plan).dump() : summary(plan));
    return kDone;
  });
}

}  // namespace plangate
