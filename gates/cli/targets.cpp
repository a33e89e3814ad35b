// SPDX-License-Identifier: Apache-2.0
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/terminal.h"
#include "gates/cli/commands.h"
#include "targets/registry/registry.h"

namespace plangate {
namespace {

int list_targets(bool as_json) {
  Json::Array rows;
  std::vector<std::vector<std::string>> table{{"--target", "here", "about"}};
  const auto add = [&](const std::string& spec, const std::string& about, const Refusal* refusal) {
    rows.push_back(
        Json::object({{"target", spec}, {"available", refusal == nullptr}, {"about", about}}));
    if (refusal != nullptr) rows.back()["why_not"] = refusal->detail() + "; " + refusal->remedy();
    table.push_back(
        {spec, refusal == nullptr ? "yes" : "no", refusal == nullptr ? about : refusal->detail()});
  };
  for (const BuiltInTarget& own : built_in_targets()) {
    const std::string name(own.name);
    try {
      static_cast<void>(find_target(name, {}, Hosting::kInProcess));
      add(name, std::string(own.about), nullptr);
      for (const auto& [spec, about] : own.devices != nullptr ? own.devices() : Devices())
        add(spec, about, nullptr);
    } catch (const Refusal& refusal) {
      add(name, std::string(own.about), &refusal);
    }
  }
  print(as_json ? Json::object({{"targets", rows}}).dump() : format_table(table));
  return kDone;
}

}  // namespace

void add_targets_command(const Command& program) {
  const Command command = program.subcommand(
      "targets", "List the built-in targets and devices that this machine has", "targets");
  const auto json = std::make_shared<bool>(false);
  command.flag("--json", "Print one JSON document", *json);
  command.on_run([json] { return list_targets(*json); });
}

}  // namespace plangate
