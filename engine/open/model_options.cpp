// SPDX-License-Identifier: Apache-2.0
#include "engine/open/model_options.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/base/arguments.h"
#include "engine/graph/import/open.h"
#include "engine/import/open.h"

namespace plangate {
namespace {

constexpr std::string_view kFixturePrefix = "fixture:";

// A pack runs as it is, unless other weights are asked for or its tiles are for interchange.
bool runs_as_it_is(const Path& root, const ModelOptions& options) {
  if (!is_pack(root) || !options.source_options.mtp.empty() ||
      options.source_options.max_context != 0)
    return false;
  const Container container(root / kContainerFile);
  const auto interchange = [](const StoredTensor& tensor) {
    return is_quantised(tensor.info.format.kind) && !tensor.info.layout().has_exponents();
  };
  if (std::ranges::any_of(container.tensors(), interchange)) return false;
  const Recipe recipe = options.recipe();
  return recipe.weights == WeightChoice::kAuto || container.recipe() == recipe.name() ||
         (!recipe.group && container.recipe().starts_with(recipe.name() + "/"));
}

}  // namespace

Recipe ModelOptions::recipe() const {
  if (group && weights != WeightChoice::kI4 && weights != WeightChoice::kI8)
    refuse(Reason::kUsage, "--group applies only to i4 and i8", "add --weights i4 or --weights i8");
  return {weights.value_or(WeightChoice::kAuto), group};
}

TargetOptions ModelOptions::target_options() const {
  TargetOptions options = given_target_options;
  options.pack = model;
  return options;
}

std::optional<graph::Model> ModelOptions::open_graph(
    std::map<std::string, graph::Shape> given) const {
  if (!graph::is_graph(model)) {
    if (!axes.empty())
      refuse(Reason::kUsage, fmt::format("--shape is for a graph, and {} is not one", model),
             "leave it out");
    return std::nullopt;
  }
  if (weights.value_or(WeightChoice::kAuto) != WeightChoice::kAuto || group || kv || draft ||
      draft_k != 0 || draft_tau || verify_rows != 0 || draft_tree || plan_file || derive ||
      kernel_rows != 0 || expansion || !on_host.empty() || single_steps ||
      !source_options.arguments().empty()) {
    refuse(Reason::kUsage,
           fmt::format("{} is a graph, and an option for language models was given", model),
           "leave it out; `plangate experiment` quantises a graph");
  }
  graph::Model opened = graph::open_graph(model, {axes, std::move(given)});
  if (max_rows != 0) opened.max_rows = max_rows;
  return opened;
}

void ModelOptions::adjust(Plan& plan) const {
  if (kernel_rows != 0) plan.policy.wider_kernels = {kernel_rows, kernel_rows};
  plan.head.expansion = expansion.value_or(plan.head.expansion);
  for (LayerPlan& layer : plan.layers) {
    for (Fusion& launch : layer.launches) {
      if (launch.op == OpKind::kGemv) launch.expansion = expansion.value_or(launch.expansion);
    }
  }
  plan.policy.kv = kv.value_or(plan.policy.kv);
  if (max_rows != 0) {
    plan.policy.prefill_rows = max_rows;
    plan.policy.decode_rows = std::min(plan.policy.decode_rows, max_rows);
  }
  for (Step& step : plan.ops) {
    if (std::ranges::count(on_host, step.op) != 0) step.executor = Executor::kHost;
  }
  if (single_steps) plan = in_single_steps(std::move(plan));
  Drafting& drafter = plan.policy.drafter;
  drafter = {draft.value_or(drafter.head), draft_k != 0 ? draft_k : drafter.k,
             draft_tau.value_or(drafter.tau), verify_rows != 0 ? verify_rows : drafter.verify_rows,
             draft_tree.value_or(drafter.tree)};
  if (!draft_model.empty()) {
    if (draft) refuse(Reason::kUsage, "--draft and --draft-model each name a drafter", "give one");
    drafter.head = DraftSource::kNgram;  // Like n-grams, it needs nothing of this model.
  }
  if (auto_rows) drafter.verify_rows = std::min(drafter.verify_rows, plan.policy.decode_rows);
  check_drafter(plan);
}

bool is_fixture(std::string_view model) { return model.starts_with(kFixturePrefix); }

Path locate(const std::string& model, Need need) {
  const auto id = parse_hub_id(model);
  return id ? fetch_from_hub(*id, HubSettings::from_environment(), need) : Path(model);
}

SourceRef source_of(const std::string& model, const SourceOptions& options,
                    const Services& services, std::uint64_t fixture_seed) {
  if (graph::is_graph(model))
    refuse(Reason::kUsage, fmt::format("{} is a graph, and this needs a language model", model),
           "run it with `plangate infer`");
  if (!is_fixture(model)) return source_at(locate(model, Need::kModel), model, options);
  if (!options.mtp.empty())
    refuse(Reason::kUsage, "a fixture takes no --mtp", "pack it first, or use fixture:tiny-mtp");
  if (options.max_context != 0)
    refuse(Reason::kUsage, "a fixture takes no --max-context", "pack it first");
  const std::size_t at = model.find('@');
  if (at != std::string::npos)
    fixture_seed = parse_size("a fixture's seed", model.substr(at + 1), 0, ~std::size_t{0});
  return services.fixture(model.substr(0, at).substr(kFixturePrefix.size()), fixture_seed);
}

OpenedModel open_model(const ModelOptions& options, const Services& services, ThreadPool& pool) {
  const Recipe recipe = options.recipe();
  const SourceRef source = source_of(options.model, options.source_options, services);
  const bool direct = !is_fixture(options.model) && runs_as_it_is(source.identity, options);
  const Path folder =
      direct ? Path(source.identity) : cached_pack(source, recipe, options.pack_cache(), pool);
  OpenedModel opened{
      options.derive ? load_pack_deriving_plan(folder) : load_pack(folder, options.plan_file),
      direct ? std::nullopt : std::optional(source)};
  options.adjust(opened.pack.plan);
  notice_accepted_keys(accepted_keys_of(folder));
  return opened;
}

std::string recipe_of(const Pack& pack, const ModelOptions& options) {
  return is_in_cache(pack.folder) &&
                 !(is_pack(options.model) && runs_as_it_is(options.model, options))
             ? options.recipe().name()
             : pack.container->recipe();
}

std::unique_ptr<Target> open_target(const ModelOptions& options, const Services& services,
                                    const Pack& pack, ThreadPool& pool) {
  return services.target(options.target,
                         options.target_options())({pool, &pack.plan, pack.folder / "kernels"});
}

Runner::Runner(const ModelOptions& options, const Services& services, const Pack& pack,
               ThreadPool& pool, std::size_t context) {
  check_context(context, pack.plan.model.context);
  if (options.target != "oracle") target_ = open_target(options, services, pack, pool);
  verify_weights(pack, pool);
  forward_ = target_ ? std::make_unique<Engine>(pack, *target_, pool, context)
                     : services.oracle(pack, pool);
}

}  // namespace plangate
