// SPDX-License-Identifier: Apache-2.0
#include "engine/plan/pack.h"

#include <utility>

#include "engine/base/inputs.h"

namespace plangate {

bool is_pack(const Path& folder) {
  if (!is_folder(folder)) return false;
  // Each of the three files names its format, so any one that survives gives a pack away.
  for (const auto& [name, marker] :
       {std::pair{kConfigFile, kConfigFormat}, std::pair{kPlanFile, kConfigFormat},
        std::pair{kContainerFile, kContainerFormat}}) {
    const Pages file = peek_file(folder / name);
    if (text_of(file.bytes()).substr(0, 1 << 20).find(marker) != std::string_view::npos)
      return true;
  }
  return false;
}

ModelConfig read_pack_config(const Path& folder) {
  const Path path = folder / kConfigFile;
  return config_from(read_json(path),
                     {path.string(), Reason::kConfigInvalid, "pack the model again"});
}

Pack load_pack(const Path& folder, const std::optional<Path>& plan_file) {
  const ModelConfig config = read_pack_config(folder);
  const Path path = plan_file.value_or(folder / kPlanFile);
  Pack pack{folder, std::make_shared<Container>(folder / kContainerFile),
            plan_from(read_json(path), path.string())};
  check_plan_matches(pack.plan, config, pack.container->index(), path.string());
  return pack;
}

Pack load_pack_deriving_plan(const Path& folder) {
  const auto container = std::make_shared<Container>(folder / kContainerFile);
  return {folder, container, derive_plan(read_pack_config(folder), container->index())};
}

Pack component_alone(const Pack& pack, Component component) {
  Pack alone = pack;
  alone.container = std::make_shared<Container>(
      pack.container->file().path(),
      [&](std::string_view /*name*/) { return component == Component::kPrefill; });
  alone.plan.tensors = derive_plan(pack.plan.model, alone.container->index()).tensors;
  return alone;
}

}  // namespace plangate
