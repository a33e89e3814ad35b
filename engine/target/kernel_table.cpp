// SPDX-License-Identifier: Apache-2.0
#include "engine/target/kernel_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace plangate {
namespace {

bool multiplies(OpKind op) { return op == OpKind::kGemv || op == OpKind::kLmHead; }

// Every need of a pass of that component's most rows.
std::vector<KernelNeed> needs_of_pass(const KernelTable& table, const Plan& plan,
                                      Component component) {
  std::vector<KernelNeed> all;
  const Program program =
      lower(plan, phase_of(component), {[&](OpKind op) { return table.serves(op); }});
  for (const Instruction& launch : program.instructions) {
    if (launch.executor == Executor::kTarget && multiplies(launch.op) &&
        launch.attributes.plane == 0)
      std::ranges::move(table.needs_of(plan, launch, plan.policy.rows(component)),
                        std::back_inserter(all));
  }
  return all;
}

std::string cost_of_widening(const KernelTable& table, const std::vector<KernelNeed>& needs) {
  double wide = 0;
  double fitting = 0;
  for (const KernelNeed& need : needs) {
    KernelEntry entry = table.choose(need);
    wide +=
        table.seconds ? table.seconds(need, entry) : static_cast<double>(entry.rows_for(need.rows));
    entry.rows = need.rows;
    fitting += table.seconds ? table.seconds(need, entry) : static_cast<double>(need.rows);
  }
  return table.seconds ? fmt::format(
                             "a pass would take {:.3g} s in place of {:.3g} s, {:.1f} times as "
                             "long (modelled)",
                             wide, fitting, wide / fitting)
                       : fmt::format("a pass would compute {:.1f} times the rows", wide / fitting);
}

}  // namespace

std::string KernelNeed::describe() const {
  const std::string head = fmt::format("{} at {} rows", name_of(op), rows);
  return multiplies(op) ? fmt::format("{}, for {} of {} inputs and {} outputs", head,
                                      plangate::describe(format), inputs, outputs)
                        : head;
}

std::vector<KernelNeed> needs_of(OpKind op, std::size_t rows, std::span<const Layout> layouts) {
  if (layouts.empty()) return {{op, rows}};
  std::vector<KernelNeed> needs;
  for (const Layout& layout : layouts) {
    if (needs.empty() || needs.back().format != layout.format)
      needs.push_back({op, rows, layout.format, layout.cols});
    needs.back().outputs += layout.rows;
    ++needs.back().matrices;
  }
  return needs;
}

bool KernelEntry::serves(const KernelNeed& need) const {
  const auto fits = [](const auto& own, const auto& wanted) { return !own || *own == wanted; };
  return op == need.op && rows >= need.rows && fits(kind, need.format.kind) &&
         fits(group, need.format.group) && fits(scale, need.format.scale) &&
         fits(inputs, need.inputs) && fits(outputs, need.outputs);
}

const KernelEntry* KernelTable::find(const KernelNeed& need) const {
  const KernelEntry* best = nullptr;
  for (const KernelEntry& entry : entries) {
    if (entry.serves(need) &&
        (best == nullptr || entry.rows_for(need.rows) < best->rows_for(need.rows)))
      best = &entry;
  }
  return best;
}

const KernelEntry& KernelTable::choose(const KernelNeed& need) const {
  if (const KernelEntry* entry = find(need)) return *entry;
  refuse(Reason::kKernelMissing, fmt::format("{} has no kernel for {}", origin, need.describe()),
         "build that kernel, list it in the manifest and sign the set again; or choose other "
         "--weights or --max-rows");
}

bool KernelTable::serves(OpKind op) const {
  return std::ranges::count(entries, op, &KernelEntry::op) != 0;
}

bool KernelTable::has_fixed_shapes() const {
  return std::ranges::any_of(entries, [](const KernelEntry& entry) {
    return entry.inputs || entry.outputs || entry.group || entry.scale;
  });
}

std::vector<KernelNeed> KernelTable::needs_of(const Plan& plan, const Instruction& launch,
                                              std::size_t rows) const {
  if (!multiplies(launch.op)) return {{launch.op, rows}};
  std::vector<Layout> layouts;
  for (const std::size_t weight : launch.weights) {
    Layout& layout = layouts.emplace_back(plan.tensors[weight].layout());
    if (expands_t2 && launch.attributes.expansion == Expansion::kHost &&
        layout.format.kind == Kind::kT2)
      layout.format.kind = Kind::kI4;
  }
  return plangate::needs_of(launch.op, rows, layouts);
}

void KernelTable::check(const Plan& plan) const {
  for (const Component component : all_of_enum<Component>()) {
    const std::vector<KernelNeed> needs = needs_of_pass(*this, plan, component);
    const KernelNeed* widest = nullptr;
    std::size_t most = plan.policy.kernel_rows(component);
    for (const KernelNeed& need : needs) {
      if (const std::size_t rows = choose(need).rows_for(need.rows); rows > most) {
        widest = &need;
        most = rows;
      }
    }
    if (widest == nullptr) continue;
    refuse(Reason::kKernelMissing,
           fmt::format("{} has no {} kernel for {}; its narrowest computes {} rows", origin,
                       name_of(component), widest->describe(), most),
           fmt::format("build that kernel; or accept the wider one with \"kernel_rows\": {0} in "
                       "the plan's {1} component (--kernel-rows {0}), and {2}",
                       most, name_of(component), cost_of_widening(*this, needs)));
  }
}

KernelTable universal_table(std::span<const OpKind> ops) {
  KernelTable table;
  for (const OpKind op : ops) table.entries.push_back({op, kMaxPrefillRows});
  return table;
}

Json TargetCode::to_json() const {
  Json json = Json::object({{"signing", signing}});
  for (const auto& [name, value] : {std::pair{"folder", &folder},
                                    {"manifest_sha256", &manifest_sha256},
                                    {"key", &key},
                                    {"device", &device}}) {
    if (!value->empty()) json[name] = *value;
  }
  return json;
}

}  // namespace plangate
