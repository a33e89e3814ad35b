// SPDX-License-Identifier: Apache-2.0
#include "gates/cli/targets.h"

#include <fmt/core.h>

#include <filesystem>
#include <utility>
#include <vector>

#include "engine/target/plugin.h"
#include "engine/target/worker/client.h"
#include "targets/cpu/cpu_target.h"

namespace plangate {

TargetOpener target_named(const std::string& spec, double timeout_seconds, Hosting hosting) {
  const bool isolated = hosting == Hosting::kIsolated;
  const auto worker = [&](std::vector<std::string> arguments) -> TargetOpener {
    return [command = WorkerCommand{std::move(arguments), timeout_seconds, isolated}](
               const TargetSetup& setup) { return open_worker(command, setup); };
  };
  if (const auto isa = cpu::isa_named_by(spec)) {
    require_isa(*isa);
    return [isa](const TargetSetup& setup) { return cpu::open_target(*isa, setup.pool); };
  }
  if (spec.starts_with("exec:") && spec.size() > 5)
    return worker({"/bin/sh", "-c", spec.substr(5)});
  if (spec.find('/') != std::string::npos || spec.ends_with(".so")) {
    const Path library = std::filesystem::absolute(spec).lexically_normal();
    const MappedFile exists(library);
    if (isolated) return worker({beside_this_program("plangate-worker"), library});
    return [library](const TargetSetup& setup) {
      return open_plugin(load_plugin(library),
                         setup.plan != nullptr ? to_json(*setup.plan).dump_compact() : "",
                         setup.kernels_dir, setup.pool.size());
    };
  }
  refuse(
      Reason::kTargetUnknown,
      spec == "oracle"
          ? "the oracle is what targets are checked against, so it cannot be the target here"
          : fmt::format("there is no target \"{}\"", spec),
      fmt::format("use cpu, cpu:ISA ({}), a plug-in's path such as ./libmine.so, or exec:COMMAND",
                  join(enum_names(Isa{}))));
}

}  // namespace plangate
