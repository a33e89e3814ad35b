// SPDX-License-Identifier: Apache-2.0

#include <optional>
#include <string>

#include "engine/target/instruction.h"
#include "targets/xdna/host.h"
#include "targets/xdna/model/program.h"
#include "targets/xdna/programs.h"
#include "targets/xdna/xdna_target.h"

namespace plangate::xdna {

Estimate estimate(const Plan& plan, std::size_t rows, std::size_t depth,
                  const TargetOptions& options) {
  const Device device(options.device);
  const KernelTable table = model_code(options, device).table.value();
  table.check(plan);
  const EstimatedPass pass(plan, rows, kResidentBytes);
  Estimate result{.device = device.profile.name(),
                  .submissions = static_cast<double>(pass.program.submissions()),
                  .seconds_per_submission = device.submission_seconds,
                  .advice = {"The host's own work, attention and DeltaNet included, is not in the "
                             "figures for single steps."}};
  std::optional<std::string> last_file;
  for (const auto [launch, share] : pass.products) {
    const bool last_row_only =
        launch->role == Role::kHead && plan.component_for(rows) == Component::kPrefill;
    Estimate::Line& line = result.line(launch->role, OpKind::kGemv);
    line.calls += share;
    auto weight = launch->weights.begin();
    for (const KernelNeed& need : table.needs_of(plan, *launch, last_row_only ? 1 : rows)) {
      const KernelEntry& entry = table.choose(need);
      Shape shape{need.format, entry.rows, need.inputs, 0};
      for (std::size_t i = 0; i < need.matrices; ++i)
        shape.panels += plan.tensors[*weight++].layout().panels();
      const Program program(shape, device);
      line.bytes += share * static_cast<double>(program.dram_bytes());
      line.seconds +=
          share * (program.seconds(device) +
                   (last_file.value_or(entry.file) != entry.file ? device.switch_seconds : 0));
      last_file = entry.file;
    }
  }
  if (plan.version == 1 || options.kernels_for("xdna")) return result;
  const auto submissions = static_cast<double>(pass.whole.submissions());
  double seconds =
      result.seconds() + (submissions - result.submissions) * device.submission_seconds;
  // Each group of experts is taken to have every row.
  Arguments run{
      .tokens = std::vector<std::uint32_t>(rows),
      .sequences = {{0, static_cast<std::uint32_t>(rows), static_cast<std::uint32_t>(depth)}}};
  for (std::size_t i = 0; i < plan.model.moe.experts; ++i)
    run.group_starts.push_back(run.group_starts.back() + rows);
  run.group_starts.push_back(run.group_starts.back() +
                             (plan.component_for(rows) == Component::kPrefill ? 1 : rows));
  run.members.resize(run.group_starts.back());
  for (const auto [each, share] : pass.others)
    seconds += share * seconds_of(encode(plan, pass.whole, *each), run.view(), device);
  result.programs = {submissions, seconds};
  return result;
}

double seconds_for(std::span<const Product> products, const TargetOptions& options) {
  const Device device(options.device);
  const KernelTable table = model_code(options, device).table.value();
  double seconds = 0;
  std::optional<std::string> last_file;
  for (const auto& [layout, rows, planes] : products) {
    const KernelNeed need = needs_of(OpKind::kGemv, rows, {&layout, 1}).front();
    const KernelEntry& entry = table.choose(need);
    seconds += device.submission_seconds +
               static_cast<double>(planes) *
                   Program({need.format, entry.rows, need.inputs, layout.panels()}, device)
                       .seconds(device) +
               (last_file.value_or(entry.file) != entry.file ? device.switch_seconds : 0);
    last_file = entry.file;
  }
  return seconds;
}

}  // namespace plangate::xdna
