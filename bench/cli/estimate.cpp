// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "bench/cli/commands.h"
#include "bench/model_plan.h"
#include "engine/base/escape.h"
#include "engine/base/progress.h"
#include "targets/registry/table.h"

namespace plangate {
namespace {

struct EstimateOptions : ModelOptions {
  std::size_t rows = 1;
  std::size_t depth = 128;
};

void show(const Estimate& estimate, const EstimateOptions& options) {
  const auto rows = static_cast<double>(options.rows);
  Json::Array lines;
  std::vector<std::vector<std::string>> table{
      {"role", "op", "on the", "calls", "packets/tile", "us/call", "GB/s", "ms/pass"}};
  for (const Estimate::Line& line : estimate.lines) {
    const double microseconds = 1e6 * line.seconds / line.calls;
    const double rate = line.bytes / line.seconds / 1e9;
    lines.push_back(Json::object({{"role", line.role},
                                  {"op", line.op},
                                  {"executor", line.executor},
                                  {"calls", line.calls},
                                  {"bytes", line.bytes},
                                  {"microseconds_per_call", microseconds},
                                  {"gigabytes_per_second", rate}}));
    if (line.packets != 0) lines.back()["packets"] = line.packets;
    if (line.tiles != 0) lines.back()["packets_per_tile"] = line.tile_packets / line.tiles;
    table.push_back({std::string(name_of(line.role)), std::string(name_of(line.op)),
                     std::string(name_of(line.executor)), fmt::format("{:.4g}", line.calls),
                     line.tiles == 0 ? "-" : fmt::format("{:.1f}", line.tile_packets / line.tiles),
                     fmt::format("{:.1f}", microseconds), fmt::format("{:.1f}", rate),
                     fmt::format("{:.3f}", 1e3 * line.seconds)});
  }
  Json programs;
  if (const auto& whole = estimate.programs)
    programs = Json::object({{"submissions", whole->submissions},
                             {"seconds_per_pass", whole->seconds},
                             {"tokens_per_second", rows / whole->seconds},
                             {"gain", estimate.seconds() / whole->seconds}});
  if (options.json) {
    return print(Json::object({{"model", options.model},
                               {"target", options.target},
                               {"device", estimate.device},
                               {"basis", Basis::kModelled},
                               {"rows", options.rows},
                               {"depth", options.depth},
                               {"ops", lines},
                               {"submissions", estimate.submissions},
                               {"seconds_per_pass", estimate.seconds()},
                               {"tokens_per_second", rows / estimate.seconds()},
                               {"bytes_per_token", estimate.bytes() / rows},
                               {"programs", programs},
                               {"advice", Json::array(estimate.advice)}})
                     .dump());
  }
  print(fmt::format(
      "{} on {}, {} row{} at depth {}: modelled, with no device\n\n{}\n{} submissions "
      "add {:.3f} ms\n"
      "{:.3g} tokens/s (modelled), reading {} a token\n",
      one_line(options.model), one_line(estimate.device), options.rows,
      options.rows == 1 ? "" : "s", options.depth, format_table(table), estimate.submissions,
      1e3 * estimate.submissions * estimate.seconds_per_submission, rows / estimate.seconds(),
      format_bytes(std::llround(estimate.bytes() / rows))));
  if (const auto& whole = estimate.programs)
    print(
        fmt::format("Those figures are for single steps. In whole programs, a pass takes {} "
                    "submission{}, which gives {:.3g} tokens/s (modelled): {:.2f} times as many.\n",
                    whole->submissions, whole->submissions == 1 ? "" : "s", rows / whole->seconds,
                    estimate.seconds() / whole->seconds));
  for (const std::string& advice : estimate.advice) print(advice + "\n");
}

const BuiltInTarget& with_cost_model(std::string_view name) {
  std::vector<std::string_view> modelled;
  for (const BuiltInTarget& target : built_in_targets()) {
    if (target.name == name && !target.modelled_by.empty())
      return with_cost_model(target.modelled_by);
    if (target.estimate == nullptr) continue;
    if (target.name == name) return target;
    modelled.push_back(target.name);
  }
  refuse(Reason::kTargetUnknown, fmt::format("target {} has no cost model", name),
         fmt::format("give --target {}; `bench` times any other", join(modelled, " or --target ")));
}

int estimate(const EstimateOptions& options, const Services& services) {
  const BuiltInTarget& target = with_cost_model(options.target);
  const Plan plan = bench::plan_of(options, services);
  check_context(options.depth + options.rows, plan.model.context);
  if (options.rows > plan.max_rows() || plan.find_step(Role::kHead, OpKind::kQuantize) == nullptr)
    refuse(Reason::kUsage,
           options.rows > plan.max_rows()
               ? fmt::format("a pass has at most {} rows", plan.max_rows())
               : "float matrices run on the host",
           "give quantised --weights, and --rows within the plan's --max-rows");
  show(target.estimate(plan, options.rows, options.depth, options.target_options()), options);
  return kDone;
}

}  // namespace

void add_estimate_command(const Command& program, const Services& services) {
  const Command command = program.subcommand(
      "estimate", "Model a pass's time on an NPU, from the plan and a device profile",
      "estimate fixture:qwen35-27b --target hexagon");
  const auto options = std::make_shared<EstimateOptions>();
  declare_model_options(command, *options, services);
  command.size("--rows", "Tokens in the pass (default 1)", options->rows, 1, kMaxPrefillRows);
  command.size("-d,--depth", "Positions already in the sequence (default 128)", options->depth, 0,
               kMaxContext);
  command.on_run([options, &services] { return estimate(*options, services); });
}

}  // namespace plangate
