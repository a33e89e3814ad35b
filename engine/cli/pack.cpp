// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/pack.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/cli/commands.h"
#include "engine/graph/inference.h"

namespace plangate {
namespace {

struct PackOptions : ModelOptions {
  Path output;
  TileOrder order = TileOrder::kLanes;
};

int pack(const PackOptions& options, const Services& services) {
  if (options.plan_file)
    refuse(Reason::kUsage, "pack derives its own plan, so it cannot take --plan",
           "pack first, then replace the pack's plan.json");
  Recipe recipe = options.recipe();
  recipe.t2_order = options.order;
  ThreadPool pool(options.threads);
  if (const auto model = options.open_graph()) {
    if (std::ranges::any_of(model->components, &graph::Component::is_quantised))
      refuse(Reason::kUsage, options.model + " is a quantised pack already", "copy its folder");
    replace_pack(options.output, [&](const Path& folder) {
      write_graph_pack(*model, {}, folder, pool);
      for (const auto& [key, file] : graph::extra_graphs(model->inference))
        write_file(folder / file.filename(), MappedFile(options.model / file).bytes());
    });
  } else {
    pack_to(
        source_of(options.model, options.source_options, services, options.seed).open(), recipe,
        [&](Plan& plan) { options.adjust(plan); }, options.output, pool);
  }

  const Container container(options.output / kContainerFile);
  Json::Array lossy;
  double worst = 0;
  for (const StoredTensor& tensor : container.tensors()) {
    if (tensor.fidelity.lossless()) continue;
    lossy.push_back(Json::object({{"name", tensor.info.name},
                                  {"kind", tensor.info.format.kind},
                                  {"error", tensor.fidelity.error},
                                  {"truncated_scales", tensor.fidelity.truncated_scales}}));
    worst = std::max(worst, tensor.fidelity.error);
  }
  const std::size_t bytes = container.file().bytes().size();
  const std::vector<std::string> accepted = accepted_keys_of(options.output);
  notice_accepted_keys(accepted);
  print(options.json
            ? Json::object({{"pack", options.output.string()},
                            {"lossless", lossy.empty()},
                            {"bytes", bytes},
                            {"max_error", worst},
                            {"lossy_tensors", lossy},
                            {"accepted_keys", Json::array(accepted)}})
                  .dump()
            : fmt::format("{}: {} tensors, {}, {}\n", one_line(options.output.string()),
                          container.tensors().size(), format_bytes(bytes),
                          lossy.empty()
                              ? "lossless"
                              : fmt::format("lossy (relative error up to {:.2g}%)", 100 * worst)));
  return kDone;
}

}  // namespace

void add_pack_command(const Command& program, const Services& services) {
  const Command command = program.subcommand(
      "pack", "Convert a model into a pack. For a fixture, --seed seeds the weights",
      "pack HuggingFaceTB/SmolLM2-135M-Instruct --weights i4 -o smol");
  const auto options = std::make_shared<PackOptions>();
  declare_model_options(command, *options, services);
  declare_graph_options(command, *options);
  declare_drafting_options(command, *options);
  command.text("-o,--output", "DIR", "A new or empty folder, or a pack to replace", options->output,
               true);
  command.choice<TileOrder>("--tile-order",
                            "Of t2 tiles: lanes runs in place; row_major is for interchange",
                            options->order);
  command.on_run([options, &services] { return pack(*options, services); });
}

}  // namespace plangate
